#pragma once

#include <optional>
#include <string_view>

#include "proto/cluster.pb.h"

// Hardware that is known without measuring it.
namespace kerf {

inline constexpr std::string_view kBuiltInClusters = "dgx-a100, dgx-h100, dgx-h200, dgx-b200";

// One node of such a cluster, computing in bfloat16 unless `dtype` is float32.
std::optional<proto::Cluster> built_in_cluster(std::string_view name, proto::Precision dtype);

// What stands in for figures that were not measured: one rank's throughput, which on a CPU is one thread's,
// and both links.
proto::Cluster nominal_cluster(proto::Device device, proto::Precision dtype);

// One GPU's dense FLOP/s, if kerf has its data sheet.
std::optional<double> published_flops(std::string_view gpu, proto::Precision dtype);

}  // namespace kerf
