#include <cmath>
#include <limits>

#include "worker/kernels/cpu/kernels.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/kernels/cpu/loss.cpp"
#include <hwy/foreach_target.h>
#include "worker/kernels/cpu/functions-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace kerf::cpu::HWY_NAMESPACE {

constexpr float kNothing = -std::numeric_limits<float>::infinity();

// An infinite logit stays so: it is padding, or a fault that must show.
HWY_INLINE Vec capped(Vec x, float cap) {
  return cap > 0 ? hn::IfThenElse(hn::IsInf(x), x, splat(cap) * tanh(x * splat(1 / cap))) : x;
}
HWY_INLINE float capped_one(float x, float cap) {
  return hn::GetLane(capped(splat(x), cap));
}

HWY_INLINE float log_sum_exp(Row values, int64_t count, float cap = 0) {
  Vec largest = splat(kNothing);
  for_each_part(count, [&](auto part) HWY_ATTR { largest = hn::Max(largest, part.load(values, kNothing)); });
  const float peak = capped_one(max_of(largest), cap);
  // Summed in short runs: one float32 would drop the many small terms of a large vocabulary.
  constexpr int64_t kTerms = 512;
  double total = 0;
  for (int64_t at = 0; at < count; at += kTerms) {
    Vec sum = splat(0);
    for_each_part(std::min(kTerms, count - at), [&](auto part) HWY_ATTR {
      sum = sum + exp_of_negative(capped(part.load(values + at, kNothing), cap) - splat(peak));
    });
    total += sum_of(sum);
  }
  return static_cast<float>(peak + std::log(total));
}

void logit_stats(const LogitStats& op, const Call& call) {
  const Tensor logits = call[op.logits];
  const Tensor targets = call[op.targets];
  const Tensor stats = call[op.stats];
#pragma omp parallel for
  for (int64_t token = 0; token < logits.rows; ++token) {
    float* out = stats.row(token);
    std::fill_n(out, stats.cols, 0.0F);
    for (int64_t part = 0, begin = 0; part < std::ssize(op.parts); begin = op.parts[part++])
      out[op.first_part + part] = log_sum_exp(Row::of(logits, token) + begin, op.parts[part] - begin, op.cap);
    const int64_t target = *targets.row<int32_t>(token) - op.first_id;
    if (Range{0, logits.cols}.contains(target))
      out[stats.cols - 1] = capped_one(Row::of(logits, token)[target], op.cap);
  }
}

void cross_entropy(const CrossEntropy& op, const Call& call) {
  const Tensor logits = call[op.logits];
  const Tensor targets = call[op.targets];
  const Tensor stats = call[op.stats];
  const Tensor weights = call[op.weights];
  const Tensor losses = call[op.losses];
  const Tensor d_logits = call[op.d_logits];
#pragma omp parallel for
  for (int64_t token = 0; token < logits.rows; ++token) {
    const float log_z = log_sum_exp(Row::of(stats, token), stats.cols - 1);
    const float weight = *weights.row(token);
    *losses.row(token) = weight == 0 ? 0 : log_z - stats.row(token)[stats.cols - 1];
    if (!d_logits) continue;
    const Row in = Row::of(logits, token);
    const Row out = Row::of(d_logits, token);
    const Vec factor = splat(weight * (1 + 2 * op.z_loss * log_z));
    const float cap = op.cap;
    const auto slope_at = [&](Vec logit) HWY_ATTR {
      const Vec squashed = logit * splat(cap > 0 ? 1 / cap : 0);
      return hn::NegMulAdd(squashed, squashed, splat(1));
    };
    for_each_part(logits.cols, [&](auto part) HWY_ATTR {
      const Vec logit = capped(part.load(in, kNothing), cap);
      const Vec term = factor * exp_of_negative(logit - splat(log_z));
      part.store(cap > 0 ? term * slope_at(logit) : term, out);
    });
    const int64_t target = *targets.row<int32_t>(token) - op.first_id;
    if (!Range{0, logits.cols}.contains(target)) continue;
    // Worked out anew: the two terms nearly cancel, and the first may have been rounded.
    const Vec logit = splat(stats.row(token)[stats.cols - 1]);
    out.set(target, hn::GetLane(hn::MulSub(factor, exp_of_negative(logit - splat(log_z)), splat(weight)) *
                                slope_at(logit)));
  }
}

}  // namespace kerf::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kerf::cpu {

HWY_EXPORT(logit_stats);
HWY_EXPORT(cross_entropy);

void run(const LogitStats& op, const Call& call) {
  HWY_DYNAMIC_DISPATCH(logit_stats)(op, call);
}
void run(const CrossEntropy& op, const Call& call) {
  HWY_DYNAMIC_DISPATCH(cross_entropy)(op, call);
}

void run(const AddUp& op, const Call& call) {
  const Tensor x = call[op.x];
  double& total = *call[op.total].row<double>(0);
  const double rounder = rounder_to(op.unit);
  for (int64_t token = 0; token < x.rows; ++token) total += (*x.row(token) + rounder) - rounder;
}

}  // namespace kerf::cpu
#endif
