#include "model/graph/ops/router.h"

#include "core/error.h"
#include "model/graph/gradients.h"
#include "model/graph/graph.h"

namespace kerf {
namespace {

// Returns whole sequences' counts, if the balance loss needs them.
ValueId count_choices(Graph& graph, const RouteTokens& op, const Router& router) {
  const bool adds_loads = router.loads != kNoValue;
  if (!graph.training() || graph.tensor_rank().index > 0 || (op.balance == 0 && !adds_loads)) return kNoValue;
  const auto table = [&] {
    return graph.buffer("choice_counts", graph.tokens() / op.seq_len, graph[op.scores].cols, DType::float32);
  };
  const ValueId own = table();
  graph.emit(CountChoices{op.routes, own, op.seq_len});
  if (adds_loads) graph.emit(SumRows{own, router.loads});
  if (op.balance == 0) return kNoValue;
  if (router.context_ranks == 1) return own;
  const ValueId all = table();
  graph.emit(StartAllReduce{{Axis::context, router.context_ranks}, own, all});
  graph.emit(Wait{own, all});
  return all;
}

}  // namespace

Routes route(Graph& graph, ValueId x, const Router& router) {
  const Value matrix = graph[router.weight];
  ensure(graph[x].placement == Placement::shared && matrix.placement == Placement::shared &&
             graph[x].cols == matrix.cols,
         "{} cannot route {}", matrix.name, graph[x].name);
  const int64_t chosen = router.kind.per_token;
  // Rounding these would often change the choice.
  const ValueId logits =
      graph.activation_beside(x, "router_logits", matrix.rows.size(), Placement::shared, DType::float32);
  graph.emit(Linear{x, router.weight, logits});
  const RouteTokens op{logits,
                       router.bias,
                       router.choice_bias,
                       graph.batch_input("sequence_weights", BatchColumns::kSequenceWeight, DType::float32),
                       graph.activation_like(logits, "scores"),
                       graph.buffer("routes", router.rows, 2 * chosen, DType::float32),
                       router.kind,
                       graph.tensor_rank().index == 0 ? router.balance : 0,
                       router.seq_len};
  graph.emit(op);
  const ValueId counts = count_choices(graph, op, router);

  const ValueId weights = graph.column_view(op.routes, {chosen, 2 * chosen});
  graph.on_backward(weights, [=](Gradients& gradients, ValueId d_weights) {
    Graph& backward = gradients.graph();
    const ValueId d_logits =
        backward.activation_beside(x, "d_router_logits", matrix.rows.size(), Placement::partial);
    backward.emit(RouteTokensGrad{op, counts, d_weights, d_logits});
    add_bias_gradient(backward, router.bias, d_logits);
    const ValueId dx = gradients.buffer_for(x);
    emit_linear_grads(backward, x, router.weight, d_logits, dx);
    gradients.add(x, dx);
  });
  return {op.routes, weights};
}

}  // namespace kerf
