#pragma once

#include <string_view>

#include "model/graph/ops/dropout.h"
#include "model/graph/value.h"

namespace kerf {

// x + scale * dropout(branch + bias). Any term may be kNoValue, which counts as zeros.
struct Terms {
  ValueId x = kNoValue;       // [tokens, width]
  ValueId branch = kNoValue;  // likewise
  ValueId bias = kNoValue;    // `width` float32 elements, in any shape
  float scale = 1;
  Dropout dropout;
  ValueId noise = kNoValue;  // [tokens, 1], if there is dropout

  bool changes_branch() const { return scale != 1 || dropout; }
  bool is_branch_alone() const { return x == kNoValue && bias == kNoValue && !changes_branch(); }
};

struct Add {
  static constexpr std::string_view kName = "add";
  Terms terms;
  ValueId sum;

  Operands operands() const {
    return {{terms.x}, {terms.branch}, {terms.bias}, {terms.noise}, {sum, Access::write, terms.branch}};
  }
};

// total += the sum of x's rows, in an order that depends on nothing but their number.
struct SumRows {
  static constexpr std::string_view kName = "sum_rows";
  ValueId x, total;  // [tokens, width]; `width` float32 elements

  Operands operands() const { return {{x}, {total, Access::update}}; }
};

// There must be a branch. Given that alone, this returns it.
ValueId add(Graph& graph, const Terms& terms);
// The sum's value and its backward rule, for a kernel that the caller emits.
ValueId declare_sum(Graph& graph, const Terms& terms);

// A float32 parameter's elements in each row, for the tokens that `rows_of` has.
ValueId broadcast(Graph& graph, ValueId parameter, ValueId rows_of);

// In a backward pass: adds the rows of a gradient to that of a bias, if there is one that is trained.
void add_bias_gradient(Graph& graph, ValueId bias, ValueId gradient);
// The same, given that gradient or a part of it.
void add_rows(Graph& graph, ValueId x, ValueId total);
// Throws unless the parameter's gradient on each rank would be what its placement promises.
void check_columnwise(const Graph& graph, ValueId parameter, ValueId x);

}  // namespace kerf
