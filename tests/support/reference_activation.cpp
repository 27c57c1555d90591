#include <numbers>

#include "core/error.h"
#include "tests/support/reference_memory.h"

namespace kerf::test {
namespace {

struct Point {
  double value, slope;
};

Point evaluate(Nonlinearity function, double x) {
  using std::numbers::pi;
  const double open = 1 / (1 + std::exp(-x));
  const double step = x > 0 ? 1 : 0;
  switch (function) {
    case Nonlinearity::identity: return {x, 1};
    case Nonlinearity::sigmoid: return {open, open * (1 - open)};
    case Nonlinearity::relu: return {step * x, step};
    case Nonlinearity::relu2: return {step * x * x, 2 * step * x};
    case Nonlinearity::swish: return {x * open, open + x * open * (1 - open)};
    case Nonlinearity::gelu: {
      const double below = std::erfc(-x / std::numbers::sqrt2) / 2;
      return {x * below, below + x * std::exp(-x * x / 2) / std::sqrt(2 * pi)};
    }
    case Nonlinearity::gelu_tanh: {
      const double t = std::tanh(std::sqrt(2 / pi) * (x + 0.044715 * x * x * x));
      return {x * (1 + t) / 2,
              (1 + t) / 2 + x * (1 - t * t) * std::sqrt(2 / pi) * (1 + 3 * 0.044715 * x * x) / 2};
    }
    case Nonlinearity::clamped_swish: {
      const Point swish = evaluate(Nonlinearity::swish, 1.702 * std::min(x, 7.0));
      return {swish.value / 1.702, x <= 7 ? swish.slope : 0};
    }
    case Nonlinearity::elu: return x > 0 ? Point{x, 1} : Point{std::expm1(x), std::exp(x)};
    case Nonlinearity::selu: {
      const double factor = kSeluScale * (x > 0 ? 1 : kSeluAlpha);
      const Point elu = evaluate(Nonlinearity::elu, x);
      return {factor * elu.value, factor * elu.slope};
    }
  }
  throw Error("no such nonlinearity");
}

}  // namespace

Activated activated(ActivationKind kind, const Matrix& x, int64_t row, const double* bias, int64_t col) {
  const auto z = [&](int64_t i) { return x(row, i) + (bias != nullptr ? bias[i] : 0); };
  const Point gate = evaluate(kind.function, z(col));
  if (!kind.gated) return {gate.value, gate.slope, 0};
  Point up{z(x.cols / 2 + col), 1};
  if (kind.function == Nonlinearity::clamped_swish)
    up = {std::clamp(up.value, -7.0, 7.0) + 1, std::abs(up.value) <= 7 ? 1.0 : 0.0};
  return {gate.value * up.value, gate.slope * up.value, gate.value * up.slope};
}

}  // namespace kerf::test
