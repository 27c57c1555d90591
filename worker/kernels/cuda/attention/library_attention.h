#pragma once

#include <compare>
#include <memory>
#include <optional>
#include <string>

#include "worker/kernels/cuda/attention/document_table.h"

namespace kerf::cuda {

// Elements from one token's row to the next. The gradients' are zero in the forward pass.
struct AttentionStrides {
  int64_t q = 0, k = 0, v = 0, y = 0;
  int64_t dy = 0, dq = 0, dk = 0, dv = 0;

  auto operator<=>(const AttentionStrides&) const = default;
};

// One pass of causal bf16 attention, as a cuDNN graph describes it.
struct AttentionCase {
  int64_t sequences = 0;
  int64_t seq_len = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  int64_t value_dim = 0;
  int64_t window = 0;  // 0: none
  float scale = 1;
  float cap = 0;  // 0: none
  AttentionStrides strides;
  // If not 0, the layout is ragged: `sequences` are slots for documents of up to seq_len, which lie end to
  // end and have at most this many tokens in all.
  int64_t ragged_tokens = 0;
  bool packs_lse = false;

  int64_t first_query = 0;  // as AttentionShape has it

  bool is_backward() const { return strides.dy > 0; }
  auto operator<=>(const AttentionCase&) const = default;
};

// cuDNN's fused attention.
class LibraryAttention {
 public:
  virtual ~LibraryAttention() = default;

  struct Verdict {
    std::optional<std::string> refusal;
    int64_t workspace_bytes = 0;
  };
  // Builds the graph, the first time that it is asked.
  virtual const Verdict& prepare(const AttentionCase& wanted) = 0;
  // The table is only for a ragged case.
  virtual void run(const AttentionCase& prepared, const AttentionTensors& tensors, const DocumentTable& table,
                   std::byte* workspace) = 0;
};

// Null if the plug-in was built without cuDNN.
std::unique_ptr<LibraryAttention> make_library_attention(cudaStream_t stream);
// 0 without it.
size_t library_attention_version();

// Why cuDNN would refuse a case on the card that `device_json` describes, if it would. It needs no GPU.
std::optional<std::string> cudnn_refusal(const AttentionCase& wanted, int sm_version,
                                         const std::string& device_json);

}  // namespace kerf::cuda
