#pragma once

#include <map>
#include <vector>

#include "worker/kernels/cuda/attention/library_attention.h"

namespace kerf::cuda {

// Attention within packed documents, on cuDNN. A graph has a fixed number of slots for documents, takes long
// to build, and spends some time on each empty slot. So a few sizes are built ahead, each call takes the
// smallest that will do, and a micro-batch with more documents than the largest has slots takes several
// calls.
class RaggedAttention {
 public:
  RaggedAttention(LibraryAttention& library, const cudaDeviceProp& card);

  struct Graphs {
    LibraryAttention::Verdict verdict;
    std::vector<AttentionCase> sizes;  // the largest first
  };
  // Both take the case as it would be with no documents. The graphs serve any number of sequences.
  const Graphs& prepare(const AttentionCase& dense);
  void run(const Queue& queue, const AttentionCase& dense, const AttentionTensors& tensors);

 private:
  AttentionCase largest_size(const AttentionCase& dense);
  int64_t workspace_bytes(const AttentionCase& size);
  void call(const Queue& queue, const AttentionCase& size, const AttentionTensors& tensors,
            std::span<const int32_t> edges);

  LibraryAttention& library_;
  int card_major_;
  int64_t workspace_budget_;
  std::map<AttentionCase, Graphs> graphs_;
};

}  // namespace kerf::cuda
