#pragma once

#include <string_view>

#include "model/graph/value.h"

namespace kerf {

// Which columns are rotated: in each of a row's first `heads` heads, as many as the angles have, from `first`
// on.
struct RopeShape {
  int64_t heads = 0;
  int64_t head_dim = 0;
  int64_t first = 0;
  bool adjacent = false;  // of those, element 2i pairs with 2i + 1; otherwise i with i + half their number
};

// Turns pairs by the token's position, and copies the other columns. Turning backwards is the gradient.
struct Rope {
  static constexpr std::string_view kName = "rope";
  ValueId x, positions;  // [tokens, at least heads * head_dim], [tokens, 1]
  ValueId angles;        // [positions, 2 pairs], float32: the cosines, then the sines
  ValueId y;
  RopeShape shape;
  bool backwards;

  Operands operands() const { return {{x}, {positions}, {angles}, {y, Access::write, x}}; }
};

ValueId rope(Graph& graph, ValueId x, ValueId positions, ValueId angles, const RopeShape& shape);

}  // namespace kerf
