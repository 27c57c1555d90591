#include <numeric>

#include "worker/kernels/cpu/kernels.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/kernels/cpu/activation.cpp"
#include <hwy/foreach_target.h>
#include "worker/kernels/cpu/exact-inl.h"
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
    case Nonlinearity::clamped_swish: {
      const auto is_above = x > splat(kSwishLimit);
      const Vec below = hn::IfThenElse(is_above, splat(kSwishLimit), x);
      const Vec slope = splat(static_cast<float>(kClampedSwishSlope));
      const Point point = self_gated(below, below * slope, slope);
      return {point.value, hn::IfThenZeroElse(is_above, point.slope)};
    }
    case Nonlinearity::identity: break;
  }
  return {x, one};
}

// One row of x + bias.
struct Inputs {
  ActivationKind kind;
  Row x;
  const float* bias;
  int64_t width;  // of a part

  template <class Part>
  HWY_INLINE Point first(Part part) const {
    return evaluate(kind.function, part.load(x) + load_or(part, bias, 0));
  }

  // What that is multiplied by.
  template <class Part>
  HWY_INLINE Point second(Part part) const {
    if (!kind.gated) return {splat(1), splat(0)};
    const Vec z = moved(part, width).load(x) + load_or(moved(part, width), bias, 0);
    if (kind.function != Nonlinearity::clamped_swish) return {z, splat(1)};
    const auto is_beyond = hn::Abs(z) > splat(kSwishLimit);
    return {hn::IfThenElse(is_beyond, hn::CopySign(splat(kSwishLimit), z), z) + splat(1),
            hn::IfThenZeroElse(is_beyond, splat(1))};
  }

  HWY_INLINE void activate(float weight, Row y) const {
    for_each_part(width, [&](auto part) HWY_ATTR {
      part.store(first(part).value * second(part).value * splat(weight), y);
    });
  }

  // Calls body(part, the activation before its weight, dy), and may overwrite x.
  template <class Body>
  HWY_INLINE void differentiate(float weight, Row dy, Row dx, const Body& body) const {
    for_each_part(width, [&](auto part) HWY_ATTR {
      const Point point = first(part);
      const Point gated = second(part);
      const Vec given = part.load(dy);
      const Vec passed = given * splat(weight);
      part.store(passed * point.slope * gated.value, dx);
      if (kind.gated) moved(part, width).store(passed * point.value * gated.slope, dx);
      body(part, point.value * gated.value, given);
    });
  }
};

void activate_forward(const Activate& op, const Call& call) {
  const Tensor x = call[op.x];
  const Tensor y = call[op.y];
#pragma omp parallel for if (y.rows > 1)
  for (int64_t token = 0; token < y.rows; ++token)
    Inputs{op.kind, Row::of(x, token), call[op.bias].row(0), y.cols}.activate(1, Row::of(y, token));
}

void activate_backward(const ActivateGrad& op, const Call& call) {
  const Tensor x = call[op.x];
  const Tensor dy = call[op.dy];
  const Tensor dx = call[op.dx];
#pragma omp parallel for
  for (int64_t token = 0; token < dy.rows; ++token) {
    Inputs{op.kind, Row::of(x, token), call[op.bias].row(0), dy.cols}.differentiate(
        1, Row::of(dy, token), Row::of(dx, token), [](auto /*part*/, Vec /*y*/, Vec /*dy*/) HWY_ATTR {});
  }
}

HWY_INLINE Inputs inputs_in_slot(const ActivateSlots& op, const Call& call, int64_t row, int64_t expert) {
  const Tensor x = call[op.x];
  return {op.kind, Row::of(x, row), op.bias == kNoValue ? nullptr : call[op.bias].row(expert * x.cols),
          call[op.y].cols};
}

void activate_slots_forward(const ActivateSlots& op, const Call& call) {
  const SlotTable table = SlotTable::of(op.slots, call);
  const int64_t rows = table.rows_in_use();
#pragma omp parallel for if (rows > 1)
  for (int64_t row = 0; row < rows; ++row) {
    const SlotTable::Choice choice = table.choice_in(row);
    inputs_in_slot(op, call, row, choice.expert).activate(choice.weight, Row::of(call[op.y], row));
  }
}

void activate_slots_backward(const ActivateSlotsGrad& op, const Call& call) {
  const SlotTable table = SlotTable::of(op.forward.slots, call);
  const Tensor d_weights = call[op.d_weights];
  const int64_t rows = table.rows_in_use();
#pragma omp parallel for
  for (int64_t row = 0; row < rows; ++row) {
    const SlotTable::Choice choice = table.choice_in(row);
    const Row out = Row::of(call[op.forward.y], row);
    const auto differentiate = [&](const auto& add_product) HWY_ATTR {
      inputs_in_slot(op.forward, call, row, choice.expert)
          .differentiate(choice.weight, Row::of(call[op.dy], row), Row::of(call[op.dx], row),
                         [&](auto part, Vec y, Vec dy) HWY_ATTR {
                           add_product(y, dy);
                           part.store(y * splat(choice.weight), out);
                         });
    };
    if (d_weights.dtype == DType::float64) {
      std::array<double, kLanes> units{};
      const Vec scale = splat(call.frame.units_in_one(Grid::gradients));
      differentiate([&](Vec y, Vec dy) HWY_ATTR { add_leaves(Whole{}, y * dy, scale, units.data()); });
      d_weights.row<double>(choice.token)[choice.index] = std::reduce(units.begin(), units.end());
    } else {
      Vec dot = splat(0);
      differentiate([&](Vec y, Vec dy) HWY_ATTR { dot = hn::MulAdd(y, dy, dot); });
      d_weights.row(choice.token)[choice.index] = sum_of(dot);
    }
  }
}

}  // namespace kerf::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kerf::cpu {

HWY_EXPORT(activate_forward);
HWY_EXPORT(activate_backward);
HWY_EXPORT(activate_slots_forward);
HWY_EXPORT(activate_slots_backward);

void run(const Activate& op, const Call& call) {
  HWY_DYNAMIC_DISPATCH(activate_forward)(op, call);
}

void run(const ActivateGrad& op, const Call& call) {
  HWY_DYNAMIC_DISPATCH(activate_backward)(op, call);
}

void run(const ActivateSlots& op, const Call& call) {
  HWY_DYNAMIC_DISPATCH(activate_slots_forward)(op, call);
}

void run(const ActivateSlotsGrad& op, const Call& call) {
  HWY_DYNAMIC_DISPATCH(activate_slots_backward)(op, call);
}

}  // namespace kerf::cpu
#endif
