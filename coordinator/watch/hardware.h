#pragma once

#include <optional>
#include <string>

#include "proto/cluster.pb.h"
#include "proto/plan.pb.h"

namespace kerf {

// The log's line on the hosts and their CPUs or GPUs.
std::string describe_hardware(const proto::Cluster& cluster, const proto::Config& config);

// Of all ranks together.
struct Peak {
  double flops = 0;  // a second
  std::string basis;
};

// `cpu_peak` is the sum of the threads' measured FLOP/s. None for CPUs without it, or for a GPU that kerf
// does not know, unless the config gives its peak.
std::optional<Peak> find_peak(const proto::Cluster& cluster, const proto::Job& job,
                              std::optional<double> cpu_peak);
std::string describe_peak(const std::optional<Peak>& peak);

}  // namespace kerf
