#include "coordinator/planner/pass_timer.h"

#include <map>

namespace kerf {

double collective_seconds(const Node& node, const Graph& graph, const Wire& wire) {
  return wire.seconds_for(cost_of(node, graph).traffic, is_one_of<StartAllReduce>(node) ? 2 : 1);
}

TimedPass time_pass(const Program& program, Range pass, const Speeds& speeds, const Wire& tensor_wire) {
  const Graph& graph = program.graph;
  TimedPass timed;
  double& now = timed.seconds;
  double wire_free = 0;
  std::map<ValueId, double> finishes;  // of the collectives under way
  for (const Node& node : std::span(graph.nodes()).subspan(pass.begin, pass.size())) {
    timed.starts.push_back(now);
    const auto run = [&](const Kernel& kernel) {
      const KernelKind kind = kind_of(kernel);
      const double seconds = speeds.seconds_for(kind, cost_of(node, graph));
      if (kind != KernelKind::elementwise) {
        timed.matmuls += seconds;
        if (!finishes.empty()) now += tensor_wire.matmul_stretch * seconds;
      }
      timed.computing += seconds;
      now += seconds;
    };
    const auto await = [&](const Wait& wait) {
      if (const auto finish = finishes.extract(wait.out)) now = std::max(now, finish.mapped());
    };
    const auto start = [&](const auto& collective) {
      if (collective.peers.axis != Axis::tensor) return;
      const double seconds = collective_seconds(node, graph, tensor_wire);
      finishes[collective.out] = wire_free = std::max(wire_free, now) + seconds;
      // Only matmuls hide these, so where they are stretched, that is the whole price.
      if (tensor_wire.matmul_stretch == 0) now += tensor_wire.busy_share * seconds;
    };
    std::visit(Overloaded{run, await, start}, node);
  }
  return timed;
}

}  // namespace kerf
