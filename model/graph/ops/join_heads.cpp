#include "model/graph/ops/join_heads.h"

#include "core/error.h"
#include "model/graph/gradients.h"

namespace kerf {

namespace {

// Each head is a leaf.
ValueId sum_over_heads(Gradients& gradients, ValueId dy, ValueId common, int64_t heads) {
  Graph& graph = gradients.graph();
  const ValueId sum = gradients.terms_for(common);
  for (int64_t head = 0; head < heads; ++head) {
    const int64_t end = share(graph[dy].cols, heads, head).end;
    graph.emit(AddExactly{head == 0 ? kNoValue : sum, graph.column_view(dy, {end - graph[common].cols, end}),
                          sum, Grid::gradients});
  }
  return sum;
}

}  // namespace

ValueId join_heads(Graph& graph, ValueId own, ValueId common, int64_t heads) {
  const Value split = graph[own];
  ensure(split.placement == Placement::split_columns && split.cols % heads == 0 &&
             graph[common].placement == Placement::shared,
         "{} cannot join the heads of {}", graph[common].name, split.name);
  const ValueId y =
      graph.activation_beside(own, "joined", split.cols + heads * graph[common].cols, split.placement);
  graph.emit(JoinHeads{own, common, y, heads});
  graph.on_backward(y, [=](Gradients& gradients, ValueId dy) {
    const JoinHeadsGrad grad{dy, gradients.buffer_for(own), gradients.buffer_for(common), heads};
    gradients.graph().emit(grad);
    gradients.add(own, grad.d_own);
    gradients.add(
        common, gradients.graph().is_exact() ? sum_over_heads(gradients, dy, common, heads) : grad.d_common);
  });
  return y;
}

}  // namespace kerf
