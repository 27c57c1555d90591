#pragma once

#include "core/tensor.h"

namespace kerf::cpu {

// Points into a row of float32 or bf16, whose elements kernels take as floats. The type is the same all along
// a kernel's loop, so the test of it is predicted, and one copy of the kernel serves both.
struct Row {
  std::byte* data = nullptr;
  bool is_bfloat16 = false;

  // Null for an absent tensor.
  static Row of(const Tensor& tensor, int64_t index) {
    return Row{tensor.data, tensor.dtype == DType::bfloat16} + index * tensor.stride;
  }

  explicit operator bool() const { return data != nullptr; }
  float* floats() const { return reinterpret_cast<float*>(data); }
  uint16_t* halves() const { return reinterpret_cast<uint16_t*>(data); }
  Row operator+(int64_t columns) const { return {data + columns * (is_bfloat16 ? 2 : 4), is_bfloat16}; }

  float operator[](int64_t column) const {
    return is_bfloat16 ? from_bfloat16(halves()[column]) : floats()[column];
  }
  void set(int64_t column, float value) const {
    if (is_bfloat16) {
      halves()[column] = to_bfloat16(value);
    } else {
      floats()[column] = value;
    }
  }
};

}  // namespace kerf::cpu
