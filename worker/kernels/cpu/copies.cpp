#include "worker/kernels/cpu/kernels.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/kernels/cpu/copies.cpp"
#include <hwy/foreach_target.h>
#include "worker/kernels/cpu/simd-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace kerf::cpu::HWY_NAMESPACE {

// The kernels that only move rows and columns about.

void join_heads(const JoinHeads& op, const Call& call) {
  const Tensor own = call[op.own];
  const Tensor common = call[op.common];
  const Tensor y = call[op.y];
  const int64_t size = own.cols / op.heads;
#pragma omp parallel for if (y.rows > 1)
  for (int64_t token = 0; token < y.rows; ++token) {
    for (int64_t head = 0; head < op.heads; ++head) {
      const Row out = Row::of(y, token) + head * (size + common.cols);
      copy_row(Row::of(own, token) + head * size, size, out);
      copy_row(Row::of(common, token), common.cols, out + size);
    }
  }
}

void split_heads(const JoinHeadsGrad& op, const Call& call) {
  const Tensor dy = call[op.dy];
  const Tensor d_own = call[op.d_own];
  const Tensor d_common = call[op.d_common];
  const int64_t size = d_own.cols / op.heads;
#pragma omp parallel for
  for (int64_t token = 0; token < dy.rows; ++token) {
    const auto head_of = [&](int64_t head) { return Row::of(dy, token) + head * (size + d_common.cols); };
    for (int64_t head = 0; head < op.heads; ++head)
      copy_row(head_of(head), size, Row::of(d_own, token) + head * size);
    for_each_part(d_common.cols, [&](auto part) HWY_ATTR {
      Vec total = splat(0);
      for (int64_t head = 0; head < op.heads; ++head) total = total + part.load(head_of(head) + size);
      part.store(total, Row::of(d_common, token));
    });
  }
}

void write_to_cache(const KvCacheWrite& op, const Call& call) {
  const Tensor x = call[op.x];
  const Tensor cache = call[op.cache];
  for (int64_t token = std::max<int64_t>(0, x.rows - cache.rows); token < x.rows; ++token)
    copy_row(Row::of(x, token), x.cols, Row::of(cache, *call[op.positions].row<int32_t>(token) % cache.rows));
}

}  // namespace kerf::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kerf::cpu {

HWY_EXPORT(join_heads);
HWY_EXPORT(split_heads);
HWY_EXPORT(write_to_cache);

void run(const JoinHeads& op, const Call& call) {
  HWY_DYNAMIC_DISPATCH(join_heads)(op, call);
}

void run(const JoinHeadsGrad& op, const Call& call) {
  HWY_DYNAMIC_DISPATCH(split_heads)(op, call);
}

void run(const KvCacheWrite& op, const Call& call) {
  HWY_DYNAMIC_DISPATCH(write_to_cache)(op, call);
}

}  // namespace kerf::cpu
#endif
