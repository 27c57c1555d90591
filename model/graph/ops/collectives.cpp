#include "model/graph/ops/collectives.h"

#include "core/error.h"
#include "model/graph/gradients.h"

namespace kerf {
namespace {

template <class Start>
ValueId exchange(Graph& graph, ValueId in, Range rows, Placement to) {
  const Value from = graph[in];
  const ValueId out = rows == from.rows ? graph.activation_beside(in, from.name, from.cols, to, from.dtype)
                                        : graph.activation_of(rows, from.name, from.cols, to, from.dtype);
  graph.emit(Start{{Axis::tensor, graph.tensor_rank().count}, in, out});
  graph.emit(Wait{in, out});
  return out;
}

ValueId move_to(Graph& graph, ValueId x, Placement to) {
  const Value from = graph[x];
  const auto is = [&](Placement before, Placement after) { return from.placement == before && to == after; };
  const Range all{0, graph.tokens()};
  if (is(Placement::split_tokens, Placement::shared)) return exchange<StartAllGather>(graph, x, all, to);
  if (is(Placement::partial, Placement::split_tokens) && from.rows == all)
    return exchange<StartReduceScatter>(graph, x, graph.own_tokens(), to);
  const bool sums = is(Placement::partial, Placement::same);
  ensure(sums || is(Placement::same, Placement::shared), "no such conversion of {}", from.name);
  if (sums && graph.tensor_rank().count > 1) return exchange<StartAllReduce>(graph, x, from.rows, to);
  return graph.view(x, from.rows, {0, from.cols}, to);
}

}  // namespace

Cost StartAllReduce::cost(const Graph& graph) const {
  return {.traffic = graph.bytes_moved({{out}})};
}
// Each of these two is half of an all-reduce.
Cost StartReduceScatter::cost(const Graph& graph) const {
  return {.traffic = graph.bytes_moved({{in}}) / 2};
}
Cost StartAllGather::cost(const Graph& graph) const {
  return {.traffic = graph.bytes_moved({{out}}) / 2};
}

Cost StartAllToAll::cost(const Graph& graph) const {
  // The chance that a token has none of its experts on some member.
  const auto elsewhere = static_cast<double>(experts) * (peers.size - 1) / peers.size;
  double stays = staging == kNoValue ? 0 : 1;
  for (int choice = 0; choice < graph[choices].cols; ++choice)
    stays *= std::max(0.0, elsewhere - choice) / static_cast<double>(experts - choice);
  return {.traffic = (1 - stays) * graph.bytes_moved({{combines ? in : out}}) / 2};
}

ValueId convert(Graph& graph, ValueId x, Placement to, Grid grid) {
  return rounded(graph, move_to(graph, x, to), grid);
}

ValueId redistribute(Graph& graph, ValueId x, Placement to) {
  const ValueId y = convert(graph, x, to, Grid::activations);
  const Placement back = gradient_placement(graph[x].placement);
  graph.on_backward([=](Gradients& gradients) {
    if (const ValueId dy = gradients.take_terms(y); dy != kNoValue)
      gradients.add(x, convert(gradients.graph(), dy, back, Grid::gradients));
  });
  return y;
}

ValueId sum_on_first_rank(Graph& graph, ValueId x, Grid grid) {
  const ValueId total = convert(graph, x, Placement::same, grid);
  const Value like = graph[total];
  if (graph.tensor_rank().count == 1) return graph.view(total, like.rows, {0, like.cols}, Placement::partial);
  const ValueId y = graph.activation_beside(total, like.name, like.cols, Placement::partial);
  graph.emit(Add{{.branch = total, .scale = graph.tensor_rank().index == 0 ? 1.0F : 0.0F}, y});
  return y;
}

ValueId settle(Graph& graph, ValueId x) {
  if (!graph.is_exact() || graph[x].placement != Placement::partial) return x;
  const ValueId y = sum_on_first_rank(graph, x, Grid::activations);
  graph.on_backward(y, [x](Gradients& gradients, ValueId dy) { gradients.add(x, dy); });
  return y;
}

}  // namespace kerf
