#pragma once

#include "coordinator/planner/wiring.h"
#include "model/graph/program.h"

namespace kerf {

// A pass, played against the clocks of the device and of its layers' wires. The collectives of weights and
// gradients take no time here.
struct TimedPass {
  double computing = 0;
  double matmuls = 0;  // a part of that, with attention's
  double seconds = 0;
  std::vector<double> starts;  // of each node
};

TimedPass time_pass(const Program& program, Range pass, const Speeds& speeds, const LayerWires& wires);

// Of a node that starts a collective, or that part of it.
double collective_seconds(const Node& node, const Graph& graph, const Wire& wire, double part = 1);

}  // namespace kerf
