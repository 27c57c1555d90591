#include "model/graph/ops/exact.h"

#include "core/error.h"
#include "model/graph/graph.h"

namespace kerf {

// Only the rows that are looked up are touched.
Cost SumExactly::cost(const Graph& graph) const {
  return {.bytes = graph.bytes_moved({{x}, {s}}) * (ids == kNoValue ? 1 : 5)};
}

ValueId rounded(Graph& graph, ValueId x, Grid grid) {
  const Value sum = graph[x];
  if (!sum.is_wide()) return x;
  const ValueId y = graph.activation_beside(x, sum.name, sum.cols, sum.placement);
  graph.emit(RoundSum{x, y, grid});
  return y;
}

Leaves leaves_of(const Graph& graph, ValueId weight, int64_t experts) {
  const Parameter& parameter = graph.parameters().at(graph[weight].source);
  const auto side = parameter.placement == Placement::split_rows ? &Slice::rows : &Slice::cols;
  Leaves ends;
  int64_t before = 0;
  for (const auto& [tensor, slice] : std::span(parameter.pieces).first(parameter.pieces.size() / experts)) {
    const int64_t total = (tensor.whole().*side).size();
    const int64_t count = std::min(total, tensor.leaves);
    for (int64_t index = 0; index < count; ++index) {
      if (const Range leaf = leaf_of(total, count, index); (slice.*side).contains(leaf))
        ends.push_back(before += leaf.size());
    }
  }
  ensure(before == (Slice{{0, graph[weight].rows.size() / experts}, {0, parameter.cols()}}.*side).size(),
         "{} is cut within a leaf", parameter.name);
  return ends;
}

}  // namespace kerf
