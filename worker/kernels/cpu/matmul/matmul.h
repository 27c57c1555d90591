#pragma once

#include "core/tensor.h"

namespace kerf::cpu {

enum class Form : uint8_t { plain, transposed };

// c = a b, or c += a b, with each factor as it lies or transposed. All are float32.
struct Matmul {
  Form a_form;
  Tensor a;
  Form b_form;
  Tensor b;
  Tensor c;
  bool accumulates = false;

  int64_t depth() const { return a_form == Form::plain ? a.cols : a.rows; }
};

// Its bits do not depend on the number of threads, or on the size of any cache.
void multiply(const Matmul& matmul, float* workspace);
int64_t matmul_workspace_floats();

}  // namespace kerf::cpu
