#include <array>
#include <cmath>
#include <numeric>
#include <vector>

#include "worker/kernels/cpu/kernels.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/kernels/cpu/adamw.cpp"
#include <hwy/foreach_target.h>
#include "worker/kernels/cpu/simd-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace kerf::cpu::HWY_NAMESPACE {

// Elements that a thread takes at a time.
constexpr int64_t kRun = 1024;
// A smaller gradient's square is denormal, and so zero here. Divided by less than this, it would throw its
// weight far.
constexpr float kLeastEps = 1e-18F;

double add_up_squares(const float* x, int64_t count) {
  constexpr int64_t kMostShares = 1024;
  constexpr int64_t kSums = 16;
  const int64_t shares = std::min(kMostShares, ceil_div(count, kRun));
  std::vector<double> sums(shares);
#pragma omp parallel for if (shares >= 16)
  for (int64_t index = 0; index < shares; ++index) {
    const Range runs = share(ceil_div(count, kRun), shares, index);
    const Range own = intersect(Range{runs.begin * kRun, runs.end * kRun}, {0, count});
    // A float's square is exact in float64, so each lane rounds only its additions.
    std::array<double, kSums> lanes{};
    int64_t at = own.begin;
    for (; at + kSums <= own.end; at += kSums) {
#pragma GCC unroll 16
      for (int64_t lane = 0; lane < kSums; ++lane) lanes[lane] += double{x[at + lane]} * x[at + lane];
    }
    double sum = std::accumulate(lanes.begin(), lanes.end(), 0.0);
    for (; at < own.end; ++at) sum += double{x[at]} * x[at];
    sums[index] = sum;
  }
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

void adamw(const AdamW& step) {
  const AdamWFactors factors(step);
  const double norm = std::sqrt(*step.gradient_squares.row<double>(0));
  const float clipping = clipping_factor(factors.clip, norm);
  const int64_t count = step.weight.size();
  if (!std::isfinite(norm)) {
    std::fill_n(step.gradient.row(0), count, 0.0F);
    return;
  }
#pragma omp parallel for
  for (int64_t run = 0; run < ceil_div(count, kRun); ++run) {
    const Vec clip = splat(clipping);
    const Vec keep_first = splat(factors.keep_first);
    const Vec take_first = splat(factors.take_first);
    const Vec keep_second = splat(factors.keep_second);
    const Vec take_second = splat(factors.take_second);
    const Vec root_scale = splat(factors.root_scale);
    const Vec eps = splat(std::max(factors.eps, kLeastEps));
    const Vec stride = splat(factors.step_size);
    const Vec decay = splat(factors.decay);
    float* weights = step.weight.row(0) + run * kRun;
    float* gradients = step.gradient.row(0) + run * kRun;
    float* firsts = step.first_moment.row(0) + run * kRun;
    float* seconds = step.second_moment.row(0) + run * kRun;
    const Row copy = step.compute_copy ? Row::of(step.compute_copy, 0) + run * kRun : Row{};
    for_each_part(block(count, kRun, run).size(), [&](auto part) HWY_ATTR {
      const Vec gradient = part.load(gradients) * clip;
      const Vec first = hn::MulAdd(part.load(firsts), keep_first, gradient * take_first);
      const Vec second = hn::MulAdd(part.load(seconds), keep_second, gradient * gradient * take_second);
      const Vec weight = part.load(weights);
      const Vec move = stride * first / hn::MulAdd(hn::Sqrt(second), root_scale, eps);
      const Vec updated = weight - hn::MulAdd(weight, decay, move);
      part.store(updated, weights);
      if (copy) part.store(updated, copy);
      part.store(first, firsts);
      part.store(second, seconds);
      part.store(splat(0), gradients);
    });
  }
}

const char* target_name() {
  return kLanes == 16 ? "AVX-512" : hwy::TargetName(HWY_TARGET);  // which would be AVX3
}

}  // namespace kerf::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kerf::cpu {

HWY_EXPORT(add_up_squares);
HWY_EXPORT(adamw);
HWY_EXPORT(target_name);

double sum_of_squares(const Tensor& x) {
  return HWY_DYNAMIC_DISPATCH(add_up_squares)(x.row(0), x.size());
}
void update(const AdamW& step) {
  HWY_DYNAMIC_DISPATCH(adamw)(step);
}
const char* instruction_set() {
  return HWY_DYNAMIC_DISPATCH(target_name)();
}

}  // namespace kerf::cpu
#endif
