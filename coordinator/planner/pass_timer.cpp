#include "coordinator/planner/pass_timer.h"

#include <map>

namespace kerf {

namespace {

// Adding a leaf to a wide sum takes as long as so many more terms of it.
double slowdown_by_leaves(const Kernel& kernel, const Speeds& speeds) {
  const double terms = speeds.on_gpus ? 256 : 12;
  if (const auto* op = std::get_if<GroupedMatmul>(&kernel); op != nullptr && op->token_leaves.count > 0) {
    const auto leaves = static_cast<double>(op->token_leaves.count * op->slots.experts.size());
    return 1 + terms * leaves / std::max(leaves, op->slots.expected_rows);
  }
  return visit_op(kernel, [&](const auto& op) {
    if constexpr (requires { op.leaves; }) {
      if (!op.leaves.empty())
        return 1 + terms * static_cast<double>(op.leaves.size()) / static_cast<double>(op.leaves.back());
    }
    return 1.0;
  });
}

// cuDNN takes no chunk of a sequence that has masked documents or capped scores. Nor does cuBLASLt take a
// grouped matmul. The factors for kerf's own kernels are estimates.
double slowdown_of(const Kernel& kernel, const Graph& graph, const Speeds& speeds) {
  constexpr double kWithoutCudnn = 2;
  constexpr double kWithoutCublas = 2;
  if (kind_of(kernel) == KernelKind::matmul) {
    const bool is_own = graph.is_exact() || std::holds_alternative<GroupedMatmul>(kernel);
    return (speeds.on_gpus && is_own ? kWithoutCublas : 1) * slowdown_by_leaves(kernel, speeds);
  }
  const auto* backward = std::get_if<AttentionGrad>(&kernel);
  const Attention* op = backward != nullptr ? &backward->forward : std::get_if<Attention>(&kernel);
  const bool loses_cudnn =
      speeds.has_cudnn && op != nullptr && op->shape.is_chunk && (!op->shape.causal || op->shape.cap > 0);
  return loses_cudnn ? kWithoutCudnn : 1;
}

}  // namespace

double collective_seconds(const Node& node, const Graph& graph, const Wire& wire, double part) {
  return wire.seconds_for(part * cost_of(node, graph).traffic, is_one_of<StartAllReduce>(node) ? 2 : 1);
}

TimedPass time_pass(const Program& program, Range pass, const Speeds& speeds, const LayerWires& wires) {
  const Graph& graph = program.graph;
  TimedPass timed{.starts = std::vector<double>(pass.size())};
  double& now = timed.seconds;
  std::map<Axis, double> wire_free;
  // Of the collectives under way, by their results and chunks: when each ends, and what it does to matmuls.
  std::map<std::pair<ValueId, int>, std::pair<double, double>> open;
  for (const Task& task : program.tasks_of(pass)) {
    const Node& node = graph.nodes()[task.node];
    if (task.chunk == 0) timed.starts[task.node - pass.begin] = now;
    double part = 1;
    if (task.tokens != kEveryToken) {
      const Range tokens = tokens_of(node, graph).value_or(task.tokens);
      part = static_cast<double>(intersect(tokens, task.tokens).size()) / static_cast<double>(tokens.size());
    }
    const auto run = [&](const Kernel& kernel) {
      const KernelKind kind = kind_of(kernel);
      const Cost cost = cost_of(node, graph);
      const double seconds = speeds.seconds_for(
          kind, {slowdown_of(kernel, graph, speeds) * part * cost.flops, part * cost.bytes});
      if (kind != KernelKind::elementwise) {
        timed.matmuls += seconds;
        if (!open.empty()) now += open.begin()->second.second * seconds;
      }
      timed.computing += seconds;
      now += seconds;
    };
    const auto await = [&](const Wait& wait) {
      if (const auto entry = open.extract({wait.out, task.chunk})) now = std::max(now, entry.mapped().first);
    };
    const auto start = [&](const auto& collective) {
      const auto [axis, size, holders] = collective.peers;
      if (axis != Axis::tensor && axis != Axis::context && axis != Axis::expert) return;
      const Wire& wire =
          axis == Axis::tensor ? wires.tensor : (axis == Axis::context ? wires.context : wires.expert);
      // A chunk has the rows of only some ranks, so some link carries all of it.
      if (part < 1 && !is_one_of<StartAllReduce>(node)) part *= static_cast<double>(size) / (size - 1);
      const double seconds = collective_seconds(node, graph, wire, part);
      wire_free[axis] = std::max(wire_free[axis], now) + seconds;
      open[{collective.out, task.chunk}] = {wire_free[axis], wire.matmul_stretch};
      // Only matmuls hide these, so where they are stretched, that is the whole price.
      if (wire.matmul_stretch == 0) now += wire.busy_share * seconds;
    };
    std::visit(Overloaded{run, await, start}, node);
  }
  return timed;
}

}  // namespace kerf
