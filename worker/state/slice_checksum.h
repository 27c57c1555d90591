#pragma once

#include "core/tensor.h"
#include "model/graph/ops/dropout.h"

namespace kerf {

// Adds up a hash of each element's bits and its place in a whole tensor. So slices can be taken in any order
// and on any rank, and a change of one element always changes the total.
struct SliceChecksum {
  Tensor x;           // float32 or bf16
  uint32_t first;     // the place of its first element, plus a key for the tensor
  uint32_t row_step;  // of the whole
  Tensor total;       // 32 bits, which wrap round

  constexpr uint32_t key_of(int64_t row, int64_t col) const {
    return (first + static_cast<uint32_t>(row) * row_step + static_cast<uint32_t>(col)) *
           Dropout::kColumnStep;
  }
  static constexpr uint32_t hash(uint32_t bits, uint32_t key) { return Dropout::mix(bits ^ key); }
};

}  // namespace kerf
