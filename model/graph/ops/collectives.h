#pragma once

#include <string_view>

#include "model/graph/value.h"

namespace kerf {

// These three start an exchange over the tensor group. Until the Wait, `in` may only be read, and `out` not
// even that.
struct StartAllReduce {
  static constexpr std::string_view kName = "start_all_reduce";
  ValueId in, out;

  Operands operands() const { return {{in}, {out, Access::write, in}}; }
  Cost cost(const Graph& graph) const;
};

// A sum of which each rank gets its own tokens.
struct StartReduceScatter {
  static constexpr std::string_view kName = "start_reduce_scatter";
  ValueId in, out;

  Operands operands() const { return {{in}, {out, Access::write}}; }
  Cost cost(const Graph& graph) const;
};

// From each rank's own tokens to all.
struct StartAllGather {
  static constexpr std::string_view kName = "start_all_gather";
  ValueId in, out;

  Operands operands() const { return {{in}, {out, Access::write}}; }
  Cost cost(const Graph& graph) const;
};

struct Wait {
  static constexpr std::string_view kName = "wait";
  ValueId in, out;

  Operands operands() const { return {{in, Access::hold}, {out, Access::update}}; }
  static Cost cost(const Graph& /*graph*/) { return {}; }
};

// Changes a value's placement on the tensor axis. The backward pass is the conversion between the gradients'
// placements:
//
//   same         -> shared         forward: nothing          backward: all-reduce
//   partial      -> same           forward: all-reduce       backward: nothing
//   split_tokens -> shared         forward: all-gather       backward: reduce-scatter
//   partial      -> split_tokens   forward: reduce-scatter   backward: all-gather
ValueId redistribute(Graph& graph, ValueId x, Placement to);

}  // namespace kerf
