#pragma once

#include <string_view>

#include "model/graph/value.h"
#include "parallel/mesh.h"

namespace kerf {

// The ranks of a collective.
struct Peers {
  Axis axis = Axis::tensor;
  int size = 1;
  int holders = -1;  // if not all ranks along the axis, the index of those in Ownership::shared
};

// These three start a collective. Until the Wait, `in` may only be read, and `out` not even that.
struct StartAllReduce {
  static constexpr std::string_view kName = "start_all_reduce";
  Peers peers;
  ValueId in, out;

  Operands operands() const { return {{in}, {out, Access::write, in}}; }
  Cost cost(const Graph& graph) const;
};

// Each rank gets its share of the sum's rows.
struct StartReduceScatter {
  static constexpr std::string_view kName = "start_reduce_scatter";
  Peers peers;
  ValueId in, out;

  Operands operands() const { return {{in}, {out, Access::write}}; }
  Cost cost(const Graph& graph) const;
};

// From each rank's share of the rows to all.
struct StartAllGather {
  static constexpr std::string_view kName = "start_all_gather";
  Peers peers;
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
