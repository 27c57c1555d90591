#pragma once

#include "proto/cluster.pb.h"
#include "worker/backend/device.h"

namespace kerf {

struct KernelProbe {
  bool on_gpu = false;
  DType compute = DType::float32;
  int threads = 1;           // of a CPU device
  int64_t memory_bytes = 0;  // that the reference models may take
};

// What the reference models' widths and tokens are multiplied by: a power of two, the largest that this
// device runs several times over in the time allowed. Throughputs are comparable only at one scale.
double choose_reference_scale(Device& device, const KernelProbe& probe);

// Trains the reference models in turn for most of a second, and fits throughputs to their kernels' times.
proto::KernelThroughput measure_kernel_throughput(Device& device, const KernelProbe& probe, double scale);

}  // namespace kerf
