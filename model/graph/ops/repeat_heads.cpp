#include "model/graph/ops/repeat_heads.h"

#include "model/graph/gradients.h"

namespace kerf {
namespace {

bool is_any_group_cut(int64_t all_heads, int64_t group, int tensor_ranks) {
  for (int index = 1; index < tensor_ranks; ++index) {
    if (share(all_heads, tensor_ranks, index).begin % group != 0) return true;
  }
  return false;
}

}  // namespace

ValueId repeat_heads(Graph& graph, ValueId x, const AttentionShape& shape, int64_t all_heads) {
  const int64_t heads = shape.heads.size();
  const Range held = shape.kv_heads();
  const int64_t size = graph[x].cols / held.size();
  const ValueId y = graph.activation_beside(x, "repeated", heads * size, Placement::split_columns);
  for (int64_t head = 0; head < heads; ++head) {
    graph.emit(Add{{.branch = head_view(graph, x, held.size(), shape.kv_head_of(head))},
                   head_view(graph, y, heads, head)});
  }
  graph.on_backward(y, [=](Gradients& gradients, ValueId dy) {
    Graph& backward = gradients.graph();
    const bool crosses_ranks = is_any_group_cut(all_heads, shape.group, backward.tensor_rank().count);
    const Range summed = crosses_ranks ? Range{0, all_heads / shape.group} : held;
    const ValueId sums =
        backward.activation_beside(x, "d_repeated", summed.size() * size, Placement::partial, DType::float64);
    backward.emit(AddExactly{kNoValue, kNoValue, sums, Grid::gradients});
    for (int64_t head = 0; head < heads; ++head) {
      const ValueId sum =
          head_view(backward, sums, summed.size(), held.begin + shape.kv_head_of(head) - summed.begin);
      backward.emit(AddExactly{sum, head_view(backward, dy, heads, head), sum, Grid::gradients});
    }
    const ValueId dx = gradients.buffer_for(x);
    if (crosses_ranks) {
      const ValueId all = convert(backward, sums, Placement::same, Grid::gradients);
      backward.emit(Add{{.branch = backward.column_view(all, held.scaled(size))}, dx});
      if (shape.heads.begin % shape.group != 0)
        backward.emit(Add{{}, head_view(backward, dx, held.size(), 0)});
    } else {
      backward.emit(RoundSum{sums, dx, Grid::gradients});
    }
    gradients.add(x, dx);
  });
  return y;
}

}  // namespace kerf
