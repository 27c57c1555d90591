#pragma once

#include <memory>
#include <set>
#include <string>

#include "core/disk_cache.h"
#include "worker/backend/device.h"
#include "worker/kernels/cuda/attention/ragged_attention.h"

namespace kerf::cuda {

// Sends each pass of attention to cuDNN where that supports it, and to our own kernels otherwise. A pass is
// the backward one if its tensors have gradients.
class AttentionChoice {
 public:
  AttentionChoice(cudaStream_t stream, const cudaDeviceProp& card, bool use_library);

  // These two come before the pass runs, and read none of the tensors' memory.
  int64_t workspace_bytes(const Queue& queue, const AttentionShape& shape, const AttentionTensors& tensors);
  // Part of the self-check. If cuDNN takes the pass, or the forward one before it, holds it against our own
  // kernels on this very GPU, and throws if they disagree: nothing else would show a version of cuDNN that
  // reads our graph another way. A case that is in `passed` is not tried again.
  void cross_check(Device& device, const Queue& queue, const AttentionShape& shape,
                   const AttentionTensors& like, const DiskCache& passed);
  void run(const Queue& queue, const AttentionShape& shape, const AttentionTensors& tensors);

  // What has been chosen so far, and why.
  std::string description() const;

 private:
  // Without documents. None if the pass is left to our own kernels.
  std::optional<AttentionCase> choose(const AttentionShape& shape, const AttentionTensors& tensors);
  const LibraryAttention::Verdict& verdict_on(const AttentionShape& shape, const AttentionCase& wanted);
  void run_as(const std::optional<AttentionCase>& chosen, const Queue& queue, const AttentionShape& shape,
              const AttentionTensors& tensors);

  std::unique_ptr<LibraryAttention> library_;
  std::unique_ptr<RaggedAttention> ragged_;
  std::string why_no_library_;
  std::set<std::string> choices_;
  std::set<std::string> checked_;
};

}  // namespace kerf::cuda
