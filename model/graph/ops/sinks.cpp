#include "model/graph/ops/sinks.h"

#include "model/graph/graph.h"

namespace kerf {

void emit_sinks(Graph& graph, const Attention& op, ValueId sinks) {
  if (sinks != kNoValue) graph.emit(JoinSinks{sinks, op.y, op.lse, op.shape.query_len()});
}

void emit_sink_grad(Graph& graph, const AttentionGrad& op, ValueId sinks, ValueId d_sinks) {
  if (d_sinks == kNoValue) return;
  const Attention& forward = op.forward;
  const ValueId terms = graph.activation_like(forward.lse, "d_sinks");
  graph.emit(SinkGrad{{sinks, forward.y, forward.lse, forward.shape.query_len()}, op.dy, terms});
  add_rows(graph, terms, d_sinks);
}

}  // namespace kerf
