#pragma once

#include <string_view>

#include "model/graph/leaves.h"
#include "model/graph/value.h"

// The ops of exact sums that are no matmuls. See model/graph/leaves.h.
namespace kerf {

// sum = x + term, which is wide. Either may be absent, and is a leaf unless it is wide.
struct AddExactly {
  static constexpr std::string_view kName = "add_exactly";
  ValueId x, term, sum;
  Grid grid;

  Operands operands() const { return {{x}, {term}, {sum, Access::write, x}}; }
};

// Adds each element of x, as a leaf, to the wide `total`. With ids, its row t goes to row ids[t] - first_id,
// if there is one. Without, its column c goes to element c modulo the total's size.
struct SumExactly {
  static constexpr std::string_view kName = "sum_exactly";
  ValueId x, total;
  Grid grid = Grid::parameters;
  ValueId ids = kNoValue;
  int64_t first_id = 0;
  // For a gain's gradient: the input and statistics of a Norm. Each element is first multiplied by its u.
  ValueId s = kNoValue, stats = kNoValue;

  Operands operands() const { return {{x}, {ids}, {s}, {stats}, {total, Access::update}}; }
  Cost cost(const Graph& graph) const;
};

// From a wide sum to the nearest number of y's type.
struct RoundSum {
  static constexpr std::string_view kName = "round_sum";
  ValueId sum, y;
  Grid grid;

  Operands operands() const { return {{sum}, {y, Access::write}}; }
};

// x itself, unless it is wide.
ValueId rounded(Graph& graph, ValueId x, Grid grid);

// The leaves of a split weight, along the side on which it is split. If it is a stack of experts, those of
// one.
Leaves leaves_of(const Graph& graph, ValueId weight, int64_t experts = 1);

}  // namespace kerf
