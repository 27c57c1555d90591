#pragma once

#include <algorithm>

#include "core/tensor.h"

namespace kerf {

// Muon's orthogonalization, in place: x = matrix / max(its Frobenius norm, kLeastNorm), and then kIterations
// times x = (a + b G + c G^2) x, with the Gram matrix G = x x^T. A tall matrix is taken as its transpose, so
// that G is the smaller one. The factors of the matmuls have the run's type.
struct NewtonSchulz {
  static constexpr int kIterations = 5;
  static constexpr double kLeastNorm = 1e-7;
  static constexpr float kConstant = 3.4445F, kLinear = -4.7750F, kQuadratic = 2.0315F;

  Tensor matrix;       // float32, and contiguous
  std::byte* scratch;  // aligned
  DType compute;

  // For a GPU's fast matmuls.
  static constexpr int64_t padded(int64_t size) { return round_up(size, 8); }

  // Two Gram matrices and a number; and the iterates, of which a CPU has one in the matrix itself. It keeps
  // them all in float32.
  static constexpr int64_t scratch_bytes(int64_t rows, int64_t cols, DType compute, bool on_gpu) {
    constexpr int64_t kForAlignment = 2048;
    const int64_t side = padded(std::min(rows, cols));
    return ((on_gpu ? 2 : 1) * padded(rows) * padded(cols) + 2 * side * side) *
               size_of(on_gpu ? compute : DType::float32) +
           kForAlignment;
  }

  // A CPU works out only a triangle of each symmetric product, in up to this many bands of rows.
  static constexpr int64_t bands(int64_t side) { return std::clamp<int64_t>(side / 64, 1, 8); }

  static constexpr double flops(int64_t rows, int64_t cols, bool on_gpu) {
    const int64_t side = std::min(rows, cols);
    const double triangle = on_gpu ? 1 : 0.5 + 0.5 / static_cast<double>(bands(side));
    const auto elements = static_cast<double>(rows * cols);
    return 2.0 * kIterations * static_cast<double>(side) *
           (elements + triangle * (elements + static_cast<double>(side * side)));
  }
};

}  // namespace kerf
