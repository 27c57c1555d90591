#include <fmt/format.h>

#include "core/cuda/runtime.h"
#include "core/error.h"
#include "parallel/nccl/communicators.h"
#include "worker/kernels/cuda/cuda_device.h"

namespace kerf::cuda {
namespace {

// Ranks take the cards that they see in turn. Where a scheduler shows each rank only its own, that is card 0.
cudaDeviceProp select_card(int rank_on_host) {
  int count = 0;
  check(cudaGetDeviceCount(&count), "to find a GPU");
  if (count == 0) throw Error("CUDA sees no GPU");
  cudaDeviceProp card{};
  check(cudaGetDeviceProperties(&card, rank_on_host % count), "to describe the GPU");
  if (card.major < 8)
    throw Error("the {} is sm_{}{}, and kerf needs sm_80 or newer", card.name, card.major, card.minor);
  check(cudaSetDevice(rank_on_host % count), "to take the GPU");
  return card;
}

class CudaPlugin final : public GpuPlugin {
 public:
  GpuInfo find(int rank_on_host) const override {
    const cudaDeviceProp card = select_card(rank_on_host);
    size_t free = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "to measure its memory");
    return {card.name,
            id_of(card),
            static_cast<int64_t>(total),
            static_cast<int64_t>(free),
            card.multiProcessorCount,
            Communicators::why_unusable()};
  }

  std::unique_ptr<GpuDevice> open(const GpuOptions& options) const override {
    return make_cuda_device(select_card(options.rank_on_host), options);
  }
};

}  // namespace
}  // namespace kerf::cuda

const kerf::GpuPlugin* kerf_gpu_plugin() {
  static const kerf::cuda::CudaPlugin kPlugin;
  return &kPlugin;
}
