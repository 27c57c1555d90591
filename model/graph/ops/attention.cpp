#include "model/graph/ops/attention.h"

#include "core/error.h"
#include "model/graph/gradients.h"

namespace kerf {
namespace {

// Those that meet among a sequence's first `places`.
double count_pairs(const AttentionShape& shape, int64_t places) {
  double pairs = 0;
  for (int index = 0; index < shape.sweeps(); ++index) {
    // There are places - d pairs at each distance d.
    const Sweep sweep = shape.sweep(index);
    const int64_t first = round_up(sweep.distances.begin, sweep.step);
    const auto count = static_cast<double>(sweep.before(std::min(sweep.distances.end, places), first));
    pairs +=
        count * (static_cast<double>(places - first) - static_cast<double>(sweep.step) * (count - 1) / 2);
  }
  return pairs;
}

// One matmul over the pairs that meet, for each of its dimensions.
double flops_a_dimension(const Graph& graph, const Attention& op) {
  const AttentionShape& shape = op.shape;
  const double pairs = count_pairs(shape, shape.seq_len) - count_pairs(shape, shape.first_query);
  const int64_t sequences = graph[op.q].rows.size() / shape.query_len();
  return 2 * pairs * static_cast<double>(sequences * shape.heads.size());
}

}  // namespace

Cost Attention::cost(const Graph& graph) const {
  return {.flops = flops_a_dimension(graph, *this) * static_cast<double>(shape.head_dim + shape.value_dim),
          .bytes = graph.bytes_moved(operands())};
}

AttentionGrad AttentionGrad::of(const Attention& op, ValueId dy, Gradients& gradients) {
  const ValueId by_bucket = op.bias.by_bucket;
  return {op,
          dy,
          gradients.buffer_for(op.q),
          gradients.buffer_for(op.k),
          gradients.buffer_for(op.v),
          by_bucket == kNoValue ? kNoValue : gradients.buffer_for(by_bucket)};
}

Operands AttentionGrad::operands() const {
  Operands all{
      {dy}, {dq, Access::write}, {dk, Access::write}, {dv, Access::write}, {d_by_bucket, Access::write}};
  for (const Operand& operand : forward.operands()) all.push_back({operand.id});
  return all;
}

Cost AttentionGrad::cost(const Graph& graph) const {
  const int64_t dimensions = 3 * forward.shape.head_dim + 2 * forward.shape.value_dim;
  return {.flops = flops_a_dimension(graph, forward) * static_cast<double>(dimensions),
          .bytes = graph.bytes_moved(operands())};
}

ValueId attention(Graph& graph, Attention op, ValueId sinks) {
  const AttentionShape& shape = op.shape;
  const Value q = graph[op.q];
  const int64_t kv_heads = shape.kv_heads().size();
  ensure(q.cols == shape.heads.size() * shape.head_dim && graph[op.k].cols == kv_heads * shape.head_dim &&
             graph[op.v].cols == kv_heads * shape.value_dim && q.rows.size() % shape.seq_len == 0 &&
             (!shape.dropout || op.noise != kNoValue),
         "the heads of {} do not fit attention's shape", q.name);
  op.y = graph.activation_beside(op.q, "attended", shape.heads.size() * shape.value_dim, q.placement);
  op.lse = graph.activation_beside(op.q, "lse", shape.heads.size(), q.placement, DType::float32);
  graph.emit(op);
  emit_sinks(graph, op, sinks);
  graph.on_backward(op.y, [=](Gradients& gradients, ValueId dy) {
    const AttentionGrad grad = AttentionGrad::of(op, dy, gradients);
    Graph& backward = gradients.graph();
    emit_sink_grad(backward, grad, sinks, backward.gradient_of_parameter(sinks));
    backward.emit(grad);
    gradients.add(op.q, grad.dq);
    gradients.add(op.k, grad.dk);
    gradients.add(op.v, grad.dv);
    if (grad.d_by_bucket != kNoValue) gradients.add(op.bias.by_bucket, grad.d_by_bucket);
  });
  return op.y;
}

}  // namespace kerf
