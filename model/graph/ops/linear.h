#pragma once

#include <string>
#include <string_view>

#include "model/graph/leaves.h"
#include "model/graph/value.h"

namespace kerf {

// Each of these three has leaves if its result is wide.

// y = x weight^T, or y += that.
struct Linear {
  static constexpr std::string_view kName = "linear";
  static constexpr Grid kGrid = Grid::activations;
  ValueId x, weight, y;  // [tokens, in], [out, in], [tokens, out]
  bool accumulates = false;
  Leaves leaves = {};

  Operands operands() const { return {{x}, {weight}, {y, accumulates ? Access::update : Access::write}}; }
  Cost cost(const Graph& graph) const;
};

// dx = dy weight.
struct LinearInputGrad {
  static constexpr std::string_view kName = "linear_input_grad";
  static constexpr Grid kGrid = Grid::gradients;
  ValueId dy, weight, dx;
  Leaves leaves = {};

  Operands operands() const { return {{dy}, {weight}, {dx, Access::write}}; }
  Cost cost(const Graph& graph) const;
};

// d_weight += dy^T x.
struct LinearWeightGrad {
  static constexpr std::string_view kName = "linear_weight_grad";
  static constexpr Grid kGrid = Grid::parameters;
  ValueId dy, x, d_weight;
  Leaves leaves = {};

  Operands operands() const { return {{dy}, {x}, {d_weight, Access::update}}; }
  Cost cost(const Graph& graph) const;
};

// A weight split by its outputs needs a shared x, and gives split columns. One split by its inputs needs
// those, and gives a partial result. A shared one takes a shared or partial x, and gives the same. Anything
// else would drop an all-reduce, and is refused.
ValueId linear(Graph& graph, ValueId x, ValueId weight, std::string name);

// Those of its two gradients that are required. A wide dx needs a weight that is split by its outputs.
void emit_linear_grads(Graph& graph, ValueId x, ValueId weight, ValueId dy, ValueId dx);
// A low-rank term of a matmul: some columns of its result get those of a narrow input, times a weight.
struct LowRankTerm {
  Range inputs;
  ValueId weight;
  Range outputs;
};
// Adds the terms to y, in place. Each column of x feeds one, or several in a row.
void add_low_rank_terms(Graph& graph, ValueId x, const std::vector<LowRankTerm>& terms, ValueId y);

// Applies one shared weight to each head of x.
ValueId linear_by_head(Graph& graph, ValueId x, ValueId weight, std::string name);
ValueId head_view(Graph& graph, ValueId x, int64_t heads, int64_t head);

}  // namespace kerf
