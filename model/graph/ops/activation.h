#pragma once

#include <string_view>

#include "model/graph/value.h"

namespace kerf {

enum class Nonlinearity : uint8_t {
  identity,
  sigmoid,
  relu,
  relu2,
  gelu,
  gelu_tanh,
  swish,
  elu,
  selu,
  clamped_swish
};

// gelu_tanh is x sigmoid(2 sqrt(2 / pi) (x + cubic x^3)); selu is scale * (x, or alpha (e^x - 1) below zero).
inline constexpr double kGeluCubic = 0.044715;
inline constexpr double kGeluSlope = 1.5957691216057308;
inline constexpr double kSeluAlpha = 1.6732632423543772;
inline constexpr double kSeluScale = 1.0507009873554805;

// clamped_swish is u sigmoid(slope u), with u = min(x, limit). What it gates is clamped to within the limit,
// and gains 1.
inline constexpr float kSwishLimit = 7;
inline constexpr double kClampedSwishSlope = 1.702;

struct ActivationKind {
  Nonlinearity function = Nonlinearity::identity;
  bool gated = false;
};

// With z = x + bias: y = f(z), or if gated, f(z's first half) times its second half.
struct Activate {
  static constexpr std::string_view kName = "activate";
  ValueId x, bias, y;  // [tokens, n or 2 n]; a float32 for each of x's columns, or kNoValue; [tokens, n]
  ActivationKind kind;

  Operands operands() const { return {{x}, {bias}, {y, Access::write}}; }
};

struct ActivateGrad {
  static constexpr std::string_view kName = "activate_grad";
  ValueId x, bias, dy, dx;
  ActivationKind kind;

  Operands operands() const { return {{x}, {bias}, {dy}, {dx, Access::write, x}}; }
};

ValueId activate(Graph& graph, ValueId x, ActivationKind kind, ValueId bias = kNoValue);

}  // namespace kerf
