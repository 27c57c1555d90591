#include "model/graph/ops/rope.h"

#include "core/error.h"
#include "model/graph/gradients.h"

namespace kerf {

ValueId rope(Graph& graph, ValueId x, ValueId positions, ValueId angles, const RopeShape& shape) {
  ensure(shape.heads * shape.head_dim <= graph[x].cols && shape.first + graph[angles].cols <= shape.head_dim,
         "RoPE does not fit the heads of {}", graph[x].name);
  const ValueId y = graph.activation_like(x, "rotated");
  graph.emit(Rope{x, positions, angles, y, shape, false});
  graph.on_backward(y, [=](Gradients& gradients, ValueId dy) {
    const ValueId dx = gradients.buffer_for(x);
    gradients.graph().emit(Rope{dy, positions, angles, dx, shape, true});
    gradients.add(x, dx);
  });
  return y;
}

}  // namespace kerf
