#pragma once

#include <string_view>

#include "model/graph/leaves.h"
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

// Between a rank's tokens and a table with as many rows for each member. A dispatch brings each member the
// tokens that chose one of its experts. A combine gives each token the sum of those members' rows for it, and
// uses up `in`. Transport::start_all_to_all has the details.
struct StartAllToAll {
  static constexpr std::string_view kName = "start_all_to_all";
  Peers peers;
  ValueId in, out;
  ValueId choices;  // [the table's rows, experts a token]
  ValueId staging;  // like the table, if only the rows that are needed travel
  int64_t experts = 0;
  bool combines = false;

  Operands operands() const { return {{in}, {choices}, {staging, Access::write}, {out, Access::write}}; }
  Cost cost(const Graph& graph) const;
};

struct Wait {
  static constexpr std::string_view kName = "wait";
  ValueId in, out;
  ValueId staging = kNoValue;

  Operands operands() const { return {{in, Access::hold}, {staging, Access::update}, {out, Access::update}}; }
  static Cost cost(const Graph& /*graph*/) { return {}; }
};

// Changes a value's placement on the tensor axis. The backward pass is the conversion between the gradients'
// placements:
//
//   same         -> shared         forward: nothing          backward: all-reduce
//   partial      -> same           forward: all-reduce       backward: nothing
//   split_tokens -> shared         forward: all-gather       backward: reduce-scatter
//   partial      -> split_tokens   forward: reduce-scatter   backward: all-gather
//
// A wide x travels as it is, and is then rounded.
ValueId redistribute(Graph& graph, ValueId x, Placement to);
// Its forward half.
ValueId convert(Graph& graph, ValueId x, Placement to, Grid grid);

// In an exact graph, a partial value that is not wide is *settled*: only one rank's term of each element is
// not zero. Ops that are linear in it then round as they do on one rank. This leaves the whole of a partial x
// on the first.
ValueId settle(Graph& graph, ValueId x);
// Its forward half.
ValueId sum_on_first_rank(Graph& graph, ValueId x, Grid grid);

}  // namespace kerf
