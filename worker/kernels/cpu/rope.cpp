#include "worker/kernels/cpu/kernels.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/kernels/cpu/rope.cpp"
#include <hwy/foreach_target.h>
#include "worker/kernels/cpu/simd-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace kerf::cpu::HWY_NAMESPACE {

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
    if (x.data != y.data) std::copy_n(x.row(token), x.cols, y.row(token));
    for (int64_t head = 0; head < shape.heads; ++head) {
      float* rotated = y.row(token) + head * shape.head_dim + shape.first;
      if (shape.adjacent) {
#pragma omp simd
        for (int64_t pair = 0; pair < pairs; ++pair) {
          const float first = rotated[2 * pair];
          const float second = rotated[2 * pair + 1];
          rotated[2 * pair] = first * cosines[pair] - second * sines[pair] * direction;
          rotated[2 * pair + 1] = second * cosines[pair] + first * sines[pair] * direction;
        }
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
