#pragma once

#include <span>
#include <vector>

#include "model/graph/node.h"
#include "proto/cluster.pb.h"

namespace kerf {

// Some kernels of one kind, all together.
struct KernelTiming {
  KernelKind kind = KernelKind::matmul;
  int kernels = 0;
  Cost cost;
  double seconds = 0;
};

// The throughputs, but for the update's, with the least squared relative error over timings of every kind. No
// term is negative. So that noise cannot make large kernels look free, no kind's main throughput (FLOPs, or
// bytes if it has none) is more than twice the best that was seen.
proto::KernelThroughput fit_throughput(std::span<const KernelTiming> timings);

// Every kernel then takes `factor` times as long.
void slow_down(proto::KernelThroughput& throughput, double factor);

}  // namespace kerf
