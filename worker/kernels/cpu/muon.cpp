#include <algorithm>
#include <cmath>

#include "model/graph/memory_plan.h"
#include "worker/kernels/cpu/kernels.h"
#include "worker/kernels/cpu/matmul/bfloat16_matmuls.h"

// The sweeps here wait for memory, and so need no wider vectors than every CPU has.
namespace kerf::cpu {
namespace {

template <class Body>
void for_each_element(int64_t count, const Body& body) {
#pragma omp parallel for simd
  for (int64_t i = 0; i < count; ++i) body(i);
}

void multiply_in(DType type, const Matmul& matmul, const Call& call) {
  type == DType::bfloat16 ? call.in_bfloat16.round_and_multiply(matmul, call.workspace) : run(matmul, call);
}

// c = x x^T, or x^T x. Only the bands of its lower triangle are multiplied.
void find_gram_matrix(const Tensor& x, Form form, const Tensor& c, DType type, const Call& call) {
  const int64_t height = round_up(ceil_div(c.rows, NewtonSchulz::bands(c.rows)), 32);
  const auto vectors = [&](Range some) {
    return form == Form::plain ? x.row_slice(some) : x.col_slice(some);
  };
  for (int64_t band = 0; band * height < c.rows; ++band) {
    const Range rows = block(c.rows, height, band);
    multiply_in(type,
                Matmul{form, vectors(rows), form == Form::plain ? Form::transposed : Form::plain,
                       vectors({0, rows.end}), c.row_slice(rows).col_slice({0, rows.end})},
                call);
  }
  constexpr int64_t kLineFloats = 16;
#pragma omp parallel for schedule(dynamic)
  for (int64_t first = 0; first < c.rows; first += kLineFloats) {
    for (int64_t col = (first / height + 1) * height; col < c.cols; ++col) {
      for (int64_t row = first; row < first + kLineFloats; ++row) c.row(row)[col] = c.row(col)[row];
    }
  }
}

}  // namespace

void take_momentum(const MuonMomentum& step) {
  const double norm = std::sqrt(*step.gradient_squares.row<double>(0));
  float* gradients = step.gradient.row(0);
  float* moments = step.moment.row(0);
  if (!std::isfinite(norm))
    return for_each_element(step.gradient.size(), [=](int64_t i) { gradients[i] = 0; });
  const float clipping = clipping_factor(step.clip, norm);
  const auto keep = static_cast<float>(step.momentum);
  const auto take = static_cast<float>(1 - step.momentum);
  for_each_element(step.gradient.size(), [=](int64_t i) {
    const float term = gradients[i] * clipping * take;
    moments[i] = moments[i] * keep + term;
    gradients[i] = moments[i] * keep + term;
  });
}

void orthogonalize(const NewtonSchulz& work, const Call& call) {
  const Tensor& matrix = work.matrix;
  const bool is_tall = matrix.rows > matrix.cols;
  const int64_t side = std::min(matrix.rows, matrix.cols);
  std::byte* next = work.scratch;
  const auto take = [&](int64_t rows, int64_t cols) {
    const Tensor taken = Tensor::dense(next, DType::float32, rows, cols);
    next += round_up(taken.bytes(), kAlignment);
    return taken;
  };
  const Tensor gram = take(side, side);
  const Tensor polynomial = take(side, side);
  static_assert(NewtonSchulz::kIterations % 2 == 1, "the last iterate lands in the matrix");
  Tensor x = take(matrix.rows, matrix.cols);
  Tensor y = matrix;

  const auto scale =
      static_cast<float>(1 / std::max(std::sqrt(sum_of_squares(matrix)), NewtonSchulz::kLeastNorm));
  for_each_element(x.size(),
                   [in = matrix.row(0), out = x.row(0), scale](int64_t i) { out[i] = in[i] * scale; });
  for (int iteration = 0; iteration < NewtonSchulz::kIterations; ++iteration, std::swap(x, y)) {
    find_gram_matrix(x, is_tall ? Form::transposed : Form::plain, gram, work.compute, call);
    find_gram_matrix(gram, Form::plain, polynomial, work.compute, call);
    for_each_element(gram.size(), [in = gram.row(0), out = polynomial.row(0)](int64_t i) {
      out[i] = NewtonSchulz::kQuadratic * out[i] + NewtonSchulz::kLinear * in[i];
    });
    for (int64_t i = 0; i < side; ++i) polynomial.row(i)[i] += NewtonSchulz::kConstant;
    multiply_in(work.compute,
                Matmul{Form::plain, is_tall ? x : polynomial, Form::plain, is_tall ? polynomial : x, y},
                call);
  }
}

void descend(const MuonDescent& step) {
  float* weights = step.weight.row(0);
  float* directions = step.direction.row(0);
  if (!std::isfinite(*step.gradient_squares.row<double>(0)))
    return for_each_element(step.weight.size(), [=](int64_t i) { directions[i] = 0; });
  const auto lr = static_cast<float>(step.lr);
  const auto decay = static_cast<float>(step.lr * step.weight_decay);
  for_each_element(step.weight.size(), [=](int64_t i) {
    weights[i] -= weights[i] * decay + lr * directions[i];
    directions[i] = 0;
  });
  if (!step.compute_copy) return;
  for_each_element(step.weight.size(), [=, copy = step.compute_copy.row<uint16_t>(0)](int64_t i) {
    copy[i] = to_bfloat16(weights[i]);
  });
}

}  // namespace kerf::cpu
