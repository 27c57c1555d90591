#pragma once

#include <cuda_runtime_api.h>

#include <memory>

#include "worker/backend/gpu_plugin.h"

namespace kerf::cuda {

// The same in every process that sees the card.
std::string id_of(const cudaDeviceProp& card);

// On the current GPU, which `card` describes.
std::unique_ptr<GpuDevice> make_cuda_device(const cudaDeviceProp& card, const GpuOptions& options);

}  // namespace kerf::cuda
