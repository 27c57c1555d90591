#pragma once

#include <span>

#include "core/tensor.h"
#include "worker/kernels/cpu/matmul/blocking.h"

namespace kerf::cpu {

enum class Form : uint8_t { plain, transposed };

// c = a b, or c += a b, with each factor as it lies or transposed. With bf16 factors, c may be
// either type.
struct Matmul {
  Form a_form;
  Tensor a;
  Form b_form;
  Tensor b;
  Tensor c;
  bool accumulates = false;
  // If c is wide: where each leaf of the depth ends, and c's grid.
  std::span<const int64_t> leaves = {};
  float units_in_one = 0;

  int64_t depth() const { return a_form == Form::plain ? a.cols : a.rows; }
  // Parts of the factors, as they lie.
  Tensor left_of(Range rows, Range terms) const {
    return a_form == Form::plain ? a.row_slice(rows).col_slice(terms) : a.row_slice(terms).col_slice(rows);
  }
  Tensor right_of(Range terms, Range cols) const {
    return b_form == Form::plain ? b.row_slice(terms).col_slice(cols) : b.row_slice(cols).col_slice(terms);
  }
};

// In float32. Its bits depend neither on the blocking nor on the number of threads. The workspace has
// kMatmulThreadFloats for each.
void multiply(const Matmul& matmul, const Blocking& blocking, float* workspace);
// How many the instruction set has.
int register_tiles();

}  // namespace kerf::cpu
