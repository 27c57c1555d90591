#pragma once

#include <array>

#include "worker/kernels/cuda/kernels.h"

// What cuDNN's ragged attention is told of the documents in one call, and the kernels that tell it.
namespace kerf::cuda {

// A call's edges reach the GPU as a kernel's argument, which needs no copy and no wait.
inline constexpr int64_t kMostDocumentSlots = 512;

// On the device. A slot after the last document starts where that ends, and has no tokens.
struct DocumentTable {
  enum Row : uint8_t { kQ, kK, kV, kY, kLse, kDy, kDq, kDk, kDv, kToken, kRows };
  using Strides = std::array<int64_t, kRows>;  // from one token to the next

  int64_t* starts = nullptr;
  int64_t slots = 0;

  // [slots + 1]: the element of that tensor at which each document starts.
  constexpr int64_t* offsets(int row) const { return starts + row * round_up(slots + 1, 2); }
  // [slots]
  int32_t* lengths() const { return reinterpret_cast<int32_t*>(offsets(kRows)); }
  static constexpr int64_t bytes(int64_t slots) { return (kRows + 1) * round_up(slots + 1, 2) * 8; }
};

// The table counts tokens from the first of `edges`.
void fill_document_table(const Queue& queue, std::span<const int32_t> edges,
                         const DocumentTable::Strides& strides, const DocumentTable& table);

// cuDNN's log-sum-exps for one call: [token, head] if they are packed, or else [slot, head, seq_len].
struct RaggedLse {
  float* data;
  bool is_packed;
  int64_t seq_len;
  int64_t first_token;  // of the call
  int64_t documents;
};
enum class LseFlow : uint8_t { to_library, from_library };
// Between those and `lse`, which is in our order.
void move_lse(const Queue& queue, const DocumentTable& table, const RaggedLse& ragged, LseFlow flow,
              const Tensor& lse);

}  // namespace kerf::cuda
