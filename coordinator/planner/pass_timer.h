#pragma once

#include "coordinator/planner/wiring.h"
#include "model/graph/program.h"

namespace kerf {

// A pass, played against two clocks: the device's, and that of the tensor group's wire. The collectives that
// a step takes once take no time here.
struct TimedPass {
  double computing = 0;
  double matmuls = 0;  // a part of that, with attention's
  double seconds = 0;
  std::vector<double> starts;  // of each node
};

TimedPass time_pass(const Program& program, Range pass, const Speeds& speeds, const Wire& tensor_wire);

// Of a node that starts a collective.
double collective_seconds(const Node& node, const Graph& graph, const Wire& wire);

}  // namespace kerf
