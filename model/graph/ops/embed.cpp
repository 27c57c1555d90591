#include "model/graph/ops/embed.h"

#include "core/error.h"
#include "model/graph/gradients.h"

namespace kerf {

// Only the rows that are looked up are touched.
Cost Embed::cost(const Graph& graph) const {
  return {.bytes = 2 * graph.bytes_moved({{y}})};
}
Cost EmbedGrad::cost(const Graph& graph) const {
  return {.bytes = 3 * graph.bytes_moved({{dy}})};
}

ValueId embed(Graph& graph, ValueId ids, ValueId table, int64_t first_id) {
  const Value rows = graph[table];
  const bool is_split = rows.placement == Placement::split_rows;
  const Placement tokens = graph[ids].placement;
  ensure(is_split ? tokens == Placement::same
                  : rows.storage == Storage::constant || rows.placement == placement_beside(tokens),
         "{} is no table to look up", rows.name);
  const ValueId y =
      graph.activation_beside(ids, "embedded", rows.cols, is_split ? Placement::partial : tokens);
  graph.emit(Embed{ids, table, y, first_id});
  graph.on_backward(y, [=](Gradients& gradients, ValueId dy) {
    Graph& backward = gradients.graph();
    const ValueId total = backward.gradient_of_parameter(table);
    backward.emit(backward.is_exact() ? Kernel(SumExactly{dy, total, Grid::parameters, ids, first_id})
                                      : EmbedGrad{ids, dy, total, first_id});
  });
  return y;
}

}  // namespace kerf
