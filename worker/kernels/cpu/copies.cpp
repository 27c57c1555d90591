#include <algorithm>
#include <functional>

#include "worker/kernels/cpu/kernels.h"

// The kernels that only move columns about.
namespace kerf::cpu {

void run(const JoinHeads& op, const Call& call) {
  const Tensor own = call[op.own];
  const Tensor common = call[op.common];
  const Tensor y = call[op.y];
  const int64_t size = own.cols / op.heads;
#pragma omp parallel for if (y.rows > 1)
  for (int64_t token = 0; token < y.rows; ++token) {
    float* out = y.row(token);
    for (int64_t head = 0; head < op.heads; ++head) {
      out = std::copy_n(own.row(token) + head * size, size, out);
      out = std::copy_n(common.row(token), common.cols, out);
    }
  }
}

void run(const JoinHeadsGrad& op, const Call& call) {
  const Tensor dy = call[op.dy];
  const Tensor d_own = call[op.d_own];
  const Tensor d_common = call[op.d_common];
  const int64_t size = d_own.cols / op.heads;
#pragma omp parallel for
  for (int64_t token = 0; token < dy.rows; ++token) {
    float* total = d_common.row(token);
    std::fill_n(total, d_common.cols, 0.0F);
    for (int64_t head = 0; head < op.heads; ++head) {
      const float* in = dy.row(token) + head * (size + d_common.cols);
      std::copy_n(in, size, d_own.row(token) + head * size);
      std::transform(total, total + d_common.cols, in + size, total, std::plus{});
    }
  }
}

void run(const KvCacheWrite& op, const Call& call) {
  const Tensor x = call[op.x];
  const Tensor cache = call[op.cache];
  for (int64_t token = std::max<int64_t>(0, x.rows - cache.rows); token < x.rows; ++token) {
    std::copy_n(x.row(token), x.cols, cache.row(*call[op.positions].row<int32_t>(token) % cache.rows));
  }
}

}  // namespace kerf::cpu
