#include "model/graph/ops/loss.h"

#include "model/graph/gradients.h"

namespace kerf {

namespace {

// x's rows in the head's order. A row that the head leaves out gets a gradient of zeros.
ValueId with_targets_first(Graph& graph, ValueId x) {
  const ValueId tokens = graph.batch_input("tokens_in_slots", BatchColumns::kTokenInSlot, DType::int32, true);
  const ValueId y = graph.activation_beside(tokens, "in_slots", graph[x].cols, graph[x].placement);
  graph.emit(Embed{tokens, x, y, 0});
  graph.on_backward(y, [=](Gradients& gradients, ValueId dy) {
    Graph& backward = gradients.graph();
    const ValueId dx = gradients.buffer_for(x);
    backward.emit(Embed{backward.batch_input("slots", BatchColumns::kSlot), dy, dx, 0});
    gradients.add(x, dx);
  });
  return y;
}

// Of up to `most` tokens, or else of one leaf.
std::vector<Range> chunks_of_tokens(const Graph& graph, int64_t most) {
  std::vector<Range> chunks;
  for (const int64_t end : graph.leaves_among({0, graph.tokens()})) {
    if (chunks.empty() || end - chunks.back().begin > most)
      chunks.push_back({chunks.empty() ? 0 : chunks.back().end});
    chunks.back().end = end;
  }
  for (int64_t index = 0; !graph.is_exact() && index < ceil_div(graph.tokens(), most); ++index)
    chunks.push_back(block(graph.tokens(), most, index));
  return chunks;
}

}  // namespace

void output_loss(Graph& graph, ValueId x, ValueId head, const LossOptions& options) {
  const bool per_slot = options.skips_non_targets;
  if (per_slot) x = with_targets_first(graph, x);
  const TensorRank tensor_rank = graph.tensor_rank();
  const ValueId targets = graph.batch_input("targets", BatchColumns::kTarget, DType::int32, per_slot);
  const ValueId weights =
      graph.batch_input("loss_weights", BatchColumns::kLossWeight, DType::float32, per_slot);
  const ValueId dx = graph.training() ? Gradients(graph).terms_for(x) : kNoValue;
  const LogicalTensor table = graph.parameters().at(graph[head].source).pieces.front().tensor;
  const int64_t all_parts =
      graph.is_exact() ? std::min(table.leaves, table.shape.front()) : tensor_rank.count;
  const Leaves parts = graph.is_exact() ? leaves_of(graph, head) : Leaves{graph[head].rows.size()};
  for (const Range tokens : chunks_of_tokens(graph, options.chunk_tokens)) {
    const ValueId hidden = graph.row_view(x, tokens);
    const ValueId wanted = graph.row_view(targets, tokens);
    const ValueId unbiased = linear(graph, hidden, head, "logits");
    graph.align_rows(unbiased);  // vocabularies are often odd, and a GPU is slow on unaligned rows
    const ValueId logits = add(graph, {.branch = unbiased, .bias = options.bias});

    const ValueId own_stats =
        graph.activation_beside(logits, "logit_stats", all_parts + 1, Placement::partial, DType::float32);
    graph.emit(LogitStats{logits, wanted, own_stats, options.first_id, tensor_rank.of(all_parts).begin, parts,
                          options.cap});
    const ValueId stats = redistribute(graph, own_stats, Placement::same);

    const ValueId losses = graph.activation_beside(logits, "losses", 1, Placement::same, DType::float32);
    const ValueId d_logits = graph.training() ? graph.activation_like(logits, "d_logits") : kNoValue;
    graph.emit(CrossEntropy{logits, wanted, stats, graph.row_view(weights, tokens), losses, d_logits,
                            options.first_id, options.z_loss, options.cap});
    if (tensor_rank.index == 0)
      graph.emit(AddUp{losses, graph.loss_total(), graph.is_exact() ? kLossUnit : 0});
    if (!graph.training()) continue;
    add_bias_gradient(graph, options.bias, d_logits);
    emit_linear_grads(graph, hidden, head, d_logits, graph.row_view(dx, tokens));
  }
  graph.on_backward([=](Gradients& gradients) { gradients.add(x, dx); });
}

}  // namespace kerf
