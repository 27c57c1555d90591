#include "worker/kernels/cpu/kernels.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/kernels/cpu/activation.cpp"
#include <hwy/foreach_target.h>
#include "worker/kernels/cpu/functions-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace kerf::cpu::HWY_NAMESPACE {

struct Point {
  Vec value, slope;
};

// The normal distribution's tail is formula 7.1.26 of Abramowitz and Stegun, good to 1e-7.
HWY_INLINE Point exact_gelu(Vec x) {
  const Vec t = splat(1) / hn::MulAdd(hn::Abs(x), splat(0.3275911F * 0.70710678F), splat(1));
  Vec series = hn::MulAdd(t, splat(1.061405429F), splat(-1.453152027F));
  series = hn::MulAdd(series, t, splat(1.421413741F));
  series = hn::MulAdd(series, t, splat(-0.284496736F));
  series = hn::MulAdd(series, t, splat(0.254829592F));
  const Vec bell = exp_of_negative(splat(-0.5F) * x * x);
  const Vec tail = splat(0.5F) * series * t * bell;
  const Vec below = hn::IfThenElse(x < splat(0), tail, splat(1) - tail);
  return {x * below, hn::MulAdd(x * bell, splat(0.39894228F), below)};
}

// x sigmoid(inner), where inner has the slope `inner_slope`.
HWY_INLINE Point self_gated(Vec x, Vec inner, Vec inner_slope) {
  const Vec open = sigmoid(inner);
  return {x * open, open * hn::MulAdd(x * inner_slope, splat(1) - open, splat(1))};
}

HWY_INLINE Point exponential_linear(Vec x, double alpha, double scale) {
  const auto positive = x > splat(0);
  const Vec left = splat(static_cast<float>(alpha * scale));
  const Vec right = splat(static_cast<float>(scale));
  const Vec below = left * expm1_of_negative(hn::IfThenZeroElse(positive, x));
  return {hn::IfThenElse(positive, right * x, below), hn::IfThenElse(positive, right, below + left)};
}

// The choice is the same all along a row, so it is predicted; and the half of a Point that is not used costs
// nothing.
HWY_INLINE Point evaluate(Nonlinearity function, Vec x) {
  const Vec one = splat(1);
  const auto rectified = [&](Vec y) HWY_ATTR { return hn::IfThenZeroElse(x <= splat(0), y); };
  switch (function) {
    case Nonlinearity::swish: return self_gated(x, x, one);
    case Nonlinearity::gelu: return exact_gelu(x);
    case Nonlinearity::gelu_tanh: {
      const Vec slope = splat(static_cast<float>(kGeluSlope));
      const Vec bend = x * x * splat(static_cast<float>(kGeluSlope * kGeluCubic));
      return self_gated(x, x * (slope + bend), hn::MulAdd(bend, splat(3), slope));
    }
    case Nonlinearity::relu: return {rectified(x), rectified(one)};
    case Nonlinearity::relu2: return {rectified(x * x), rectified(x + x)};
    case Nonlinearity::sigmoid: {
      const Vec open = sigmoid(x);
      return {open, open * (one - open)};
    }
    case Nonlinearity::elu: return exponential_linear(x, 1, 1);
    case Nonlinearity::selu: return exponential_linear(x, kSeluAlpha, kSeluScale);
    case Nonlinearity::identity: break;
  }
  return {x, one};
}

void activate_forward(const Activate& op, const Call& call) {
  const Tensor x = call[op.x];
  const Tensor y = call[op.y];
#pragma omp parallel for if (y.rows > 1)
  for (int64_t token = 0; token < y.rows; ++token) {
    const ActivationKind kind = op.kind;
    const int64_t width = y.cols;
    const Row in = Row::of(x, token);
    const float* bias = call[op.bias].row(0);
    const Row out = Row::of(y, token);
    const auto z = [&](auto part) HWY_ATTR { return part.load(in) + load_or(part, bias, 0); };
    for_each_part(width, [&](auto part) HWY_ATTR {
      const Vec value = evaluate(kind.function, z(part)).value;
      part.store(kind.gated ? value * z(moved(part, width)) : value, out);
    });
  }
}

void activate_backward(const ActivateGrad& op, const Call& call) {
  const Tensor x = call[op.x];
  const Tensor dy = call[op.dy];
  const Tensor dx = call[op.dx];
#pragma omp parallel for
  for (int64_t token = 0; token < dy.rows; ++token) {
    const ActivationKind kind = op.kind;
    const int64_t width = dy.cols;
    const Row in = Row::of(x, token);
    const float* bias = call[op.bias].row(0);
    const Row d_out = Row::of(dy, token);
    const Row d_in = Row::of(dx, token);
    const auto z = [&](auto part) HWY_ATTR { return part.load(in) + load_or(part, bias, 0); };
    for_each_part(width, [&](auto part) HWY_ATTR {
      const Point point = evaluate(kind.function, z(part));
      const Vec passed = part.load(d_out);
      if (!kind.gated) return part.store(passed * point.slope, d_in);
      part.store(passed * point.slope * z(moved(part, width)), d_in);
      moved(part, width).store(passed * point.value, d_in);
    });
  }
}

}  // namespace kerf::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kerf::cpu {

HWY_EXPORT(activate_forward);
HWY_EXPORT(activate_backward);

void run(const Activate& op, const Call& call) {
  HWY_DYNAMIC_DISPATCH(activate_forward)(op, call);
}

void run(const ActivateGrad& op, const Call& call) {
  HWY_DYNAMIC_DISPATCH(activate_backward)(op, call);
}

}  // namespace kerf::cpu
#endif
