#pragma once

#include <memory>

#include "worker/backend/device.h"

namespace kerf {

// Zeros, which take no memory until they are written. Throws OutOfMemory.
DeviceMemory allocate_on_host(int64_t bytes);

// Kernels on OpenMP threads, with the best instruction set that this CPU has and KERF_MAX_ISA allows.
// While it lasts, those threads and the calling one take denormal numbers for zero. If it `gives_way`, fewer
// of them work while the cores are busy.
std::unique_ptr<Device> make_cpu_device(int threads, bool gives_way = false);

// Whether it can run a graph in bfloat16.
bool cpu_has_bfloat16();

// The float32 multiply-adds of those kernels on that many threads, in FLOP/s, with nothing to wait for.
double measure_peak_flops(int threads, double seconds);

}  // namespace kerf
