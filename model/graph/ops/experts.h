#pragma once

#include <initializer_list>
#include <string_view>

#include "model/graph/leaves.h"
#include "model/graph/ops/activation.h"
#include "model/graph/value.h"

namespace kerf {

// Each choice of one of a rank's experts gets a *slot*: expert after expert, and in the order of the tokens.
// Only the device learns how many are in use. The ops here take one *round* of them, with a row a slot, and
// neither read nor write the rows that are not in use.
struct Slots {
  ValueId routes;   // [tokens, 2 per_token], from RouteTokens
  ValueId starts;   // [the rank's experts + 1, 1], int32: each one's first slot, and then their number
  ValueId choices;  // [the most slots, 1], int32: token * per_token + which of its choices
  ValueId places;   // [tokens, per_token], int32: the slot of each choice that has one
  Range experts;
  Range round;
  double expected_rows = 0;  // in use, under even routing

  Operands with(Operands others) const;
  // Of those rows, in each of the values.
  double bytes_of(const Graph& graph, std::initializer_list<ValueId> values) const;
};

// An expert's slots from one leaf of a sequence are a leaf of its matrices' gradients.
struct TokenLeaves {
  ValueId rest = kNoValue;  // [as the routes, 1]: the tokens from each one to the end of its leaf
  int64_t count = 0;        // about
};

struct SortChoices {
  static constexpr std::string_view kName = "sort_choices";
  Slots slots;

  Operands operands() const {
    return {{slots.routes},
            {slots.starts, Access::write},
            {slots.choices, Access::write},
            {slots.places, Access::write}};
  }
};

// Each slot gets its token's row.
struct Dispatch {
  static constexpr std::string_view kName = "dispatch";
  Slots slots;
  ValueId x, y;  // [tokens, width], [slots, width]

  Operands operands() const { return slots.with({{x}, {y, Access::write}}); }
  Cost cost(const Graph& graph) const { return {.bytes = slots.bytes_of(graph, {y, y})}; }
};

// One pass of y = x weight^T, with each slot's own expert's weight. Its operands are those of the linear ops.
struct GroupedMatmul {
  static constexpr std::string_view kName = "grouped_matmul";
  enum class Writes : uint8_t { y, x, weight };  // the last is added to
  Slots slots;
  Writes writes;
  ValueId x, weight, y;  // [slots, in], [experts * out, in], [slots, out]
  bool may_be_deferred = false;
  Leaves leaves = {};             // of an expert's width, if y or x is written and wide
  TokenLeaves token_leaves = {};  // if the weight is

  Grid grid() const {
    return writes == Writes::y ? Grid::activations
                               : (writes == Writes::x ? Grid::gradients : Grid::parameters);
  }
  Operands operands() const;
  Cost cost(const Graph& graph) const;
};

// Activate, with the bias of each slot's expert, and then times its choice's weight. Weighing here, and not
// the experts' outputs, means that those need not be kept.
struct ActivateSlots {
  static constexpr std::string_view kName = "activate_slots";
  Slots slots;
  ValueId x, bias, y;  // the bias has each expert's in turn, or is kNoValue
  ActivationKind kind;

  Operands operands() const { return slots.with({{x}, {bias}, {y, Access::write}}); }
  Cost cost(const Graph& graph) const { return {.bytes = slots.bytes_of(graph, {x, y})}; }
};

// It works out y again on the way.
struct ActivateSlotsGrad {
  static constexpr std::string_view kName = "activate_slots_grad";
  ActivateSlots forward;
  ValueId dy, dx;
  // [tokens, per_token]: it sets those of its slots. Float32, or wide with a leaf for each column of y.
  ValueId d_weights;

  Operands operands() const {
    return forward.slots.with({{forward.x},
                               {forward.bias},
                               {dy},
                               {dx, Access::write, forward.x},
                               {forward.y, Access::write, dy},
                               {d_weights, Access::update}});
  }
  Cost cost(const Graph& graph) const { return {.bytes = forward.slots.bytes_of(graph, {dx, dx, dy, dy})}; }
};

// Each token gets the sum of its slots' rows, in the order of its choices, or has that added. With each
// comes its weight times `bias_share` of its expert's bias. If y is wide, so is x, and each such bias is a
// leaf.
struct Combine {
  static constexpr std::string_view kName = "combine";
  Slots slots;
  ValueId x, y;  // [slots, width], [tokens, width]
  bool accumulates = false;
  ValueId bias = kNoValue;
  float bias_share = 1;

  Operands operands() const {
    return slots.with({{x}, {bias}, {y, accumulates ? Access::update : Access::write}});
  }
  Cost cost(const Graph& graph) const;
};

// Each expert's part of `total` += scale * the sum of its slots' rows, each times its weight if `weighs`. If
// that is wide, each row is a leaf.
struct SumSlots {
  static constexpr std::string_view kName = "sum_slots";
  Slots slots;
  ValueId x, total;  // [slots, width]; experts * width float32 elements
  bool weighs = false;
  float scale = 1;

  Operands operands() const { return slots.with({{x}, {total, Access::update}}); }
  Cost cost(const Graph& graph) const { return {.bytes = slots.bytes_of(graph, {x})}; }
};

// What Combine's bias adds to the weights' gradient: each slot's += bias_share * dy . its expert's bias,
// which is one leaf.
struct BiasDots {
  static constexpr std::string_view kName = "bias_dots";
  Slots slots;
  ValueId dy, bias, d_weights;
  float bias_share = 1;

  Operands operands() const { return slots.with({{dy}, {bias}, {d_weights, Access::update}}); }
  Cost cost(const Graph& graph) const { return {.bytes = slots.bytes_of(graph, {dy})}; }
};

}  // namespace kerf
