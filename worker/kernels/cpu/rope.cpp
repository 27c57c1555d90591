#include "worker/kernels/cpu/kernels.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/kernels/cpu/rope.cpp"
#include <hwy/foreach_target.h>
#include "worker/kernels/cpu/simd-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace kerf::cpu::HWY_NAMESPACE {

// `angles` has the pairs' cosines, and then their sines.
HWY_INLINE void rotate_neighbours(Row rotated, int64_t pairs, const float* angles, float direction) {
  constexpr int64_t kRunPairs = 32;
  std::array<float, 2 * kRunPairs> run;
  for (int64_t start = 0; start < pairs; start += kRunPairs) {
    const int64_t count = std::min(kRunPairs, pairs - start);
    const float* cosines = angles + start;
    const float* sines = cosines + pairs;
    copy_row(rotated + 2 * start, 2 * count, run.data());
#pragma omp simd
    for (int64_t pair = 0; pair < count; ++pair) {
      const float first = run[2 * pair];
      const float second = run[2 * pair + 1];
      run[2 * pair] = first * cosines[pair] - second * sines[pair] * direction;
      run[2 * pair + 1] = second * cosines[pair] + first * sines[pair] * direction;
    }
    copy_row(run.data(), 2 * count, rotated + 2 * start);
  }
}

void rotate_heads(const Rope& op, const Call& call) {
  const Tensor x = call[op.x];
  const Tensor y = call[op.y];
  const Tensor positions = call[op.positions];
  const Tensor angles = call[op.angles];
  const RopeShape shape = op.shape;
  const int64_t pairs = angles.cols / 2;
  const float direction = op.backwards ? -1 : 1;
#pragma omp parallel for if (x.rows > 1)
  for (int64_t token = 0; token < x.rows; ++token) {
    const float* cosines = angles.row(*positions.row<int32_t>(token));
    const float* sines = cosines + pairs;
    if (x.data != y.data) copy_row(Row::of(x, token), x.cols, Row::of(y, token));
    for (int64_t head = 0; head < shape.heads; ++head) {
      const Row rotated = Row::of(y, token) + (head * shape.head_dim + shape.first);
      if (shape.adjacent) {
        rotate_neighbours(rotated, pairs, cosines, direction);
        continue;
      }
      for_each_part(pairs, [&](auto part) HWY_ATTR {
        const Vec cosine = part.load(cosines);
        const Vec sine = part.load(sines) * splat(direction);
        const Vec first = part.load(rotated);
        const Vec second = part.load(rotated + pairs);
        part.store(hn::NegMulAdd(second, sine, first * cosine), rotated);
        part.store(hn::MulAdd(first, sine, second * cosine), rotated + pairs);
      });
    }
  }
}

}  // namespace kerf::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kerf::cpu {

HWY_EXPORT(rotate_heads);

void run(const Rope& op, const Call& call) {
  HWY_DYNAMIC_DISPATCH(rotate_heads)(op, call);
}

}  // namespace kerf::cpu
#endif
