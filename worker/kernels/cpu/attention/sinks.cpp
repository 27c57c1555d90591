#include <algorithm>
#include <cmath>

#include "worker/kernels/cpu/kernels.h"
#include "worker/kernels/cpu/row.h"

namespace kerf::cpu {

void run(const JoinSinks& op, const Call& call) {
  const Tensor y = call[op.y];
  const Tensor lse = call[op.lse];
  const int64_t size = y.cols / lse.cols;
#pragma omp parallel for
  for (int64_t token = 0; token < y.rows; ++token) {
    for (int64_t head = 0; head < lse.cols; ++head) {
      const float sink = *call[op.sinks].row(head);
      const float before = lse.row(token)[head];
      const float after = std::max(before, sink) + std::log1p(std::exp(-std::abs(before - sink)));
      const float shrink = 1 / (1 + std::exp(sink - before));
      lse.row(token)[head] = after;
      const Row values = Row::of(y, token) + head * size;
      for (int64_t col = 0; col < size; ++col) values.set(col, values[col] * shrink);
    }
  }
}

void run(const SinkGrad& op, const Call& call) {
  const Tensor y = call[op.forward.y];
  const Tensor lse = call[op.forward.lse];
  const int64_t size = y.cols / lse.cols;
#pragma omp parallel for
  for (int64_t token = 0; token < y.rows; ++token) {
    const Row values = Row::of(y, token);
    const Row dy = Row::of(call[op.dy], token);
    for (int64_t head = 0; head < lse.cols; ++head) {
      float dot = 0;
      for (int64_t col = head * size; col < (head + 1) * size; ++col) dot += values[col] * dy[col];
      call[op.terms].row(token)[head] =
          -std::exp(*call[op.forward.sinks].row(head) - lse.row(token)[head]) * dot;
    }
  }
}

}  // namespace kerf::cpu
