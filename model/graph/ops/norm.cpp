#include "model/graph/ops/norm.h"

#include <utility>

#include "core/error.h"
#include "model/graph/gradients.h"

namespace kerf {
namespace {

// Squares may outgrow any grid, so each head's dot gets a column, and every rank adds those up in order.
ValueId dots_by_head(Graph& graph, ValueId a, ValueId b, ValueId gain, const SplitRows& split) {
  const int64_t heads = split.width / split.leaf;
  const ValueId own = graph.activation_beside(a, "head_dots", heads, Placement::partial, DType::float32);
  graph.emit(Add{{}, own});
  for (int64_t col = split.counted.begin; col < split.counted.end; col += split.leaf)
    graph.emit(RowDots{
        a, b, gain, head_view(graph, own, heads, (split.first + col) / split.leaf), {col, col + split.leaf}});
  const ValueId all = redistribute(graph, own, Placement::same);
  const ValueId dots = graph.activation_beside(a, "row_dots", 1, Placement::same, DType::float32);
  for (int64_t head = 0; head < heads; ++head)
    graph.emit(Add{{head == 0 ? kNoValue : dots, head_view(graph, all, heads, head)}, dots});
  return dots;
}

// In an exact graph, the columns that are not counted have a gradient of zeros.
ValueId dots_across_ranks(Graph& graph, ValueId a, ValueId b, ValueId gain, Range columns,
                          const SplitRows& split) {
  if (graph.is_exact()) return dots_by_head(graph, a, b, gain, split);
  const ValueId dots = graph.activation_beside(a, "row_dots", 1, Placement::partial, DType::float32);
  graph.emit(RowDots{a, b, gain, dots, columns});
  return redistribute(graph, dots, Placement::same);
}

// They come first, since the input's gradient may overwrite dy.
void take_out_exact_sums(Graph& graph, NormGrad& op) {
  if (const ValueId total = std::exchange(op.d_gain, kNoValue); total != kNoValue)
    graph.emit(SumExactly{.x = op.dy, .total = total, .s = op.s, .stats = op.stats});
  if (const ValueId total = std::exchange(op.d_bias, kNoValue); total != kNoValue)
    add_rows(graph, op.dy, total);
}

ValueId emit_norm(Graph& graph, Norm op) {
  op.y = graph.activation_like(op.s, "normed");
  op.stats =
      graph.activation_beside(op.s, "norm_stats", 2 * op.kind.groups, graph[op.s].placement, DType::float32);
  graph.emit(op);
  graph.on_backward(op.y, [=](Gradients& gradients, ValueId dy) {
    Graph& backward = gradients.graph();
    const ValueId overlap = op.squares == kNoValue ? kNoValue
                                                   : dots_across_ranks(backward, dy, op.s, op.kind.gain,
                                                                       {0, backward[dy].cols}, op.split);
    const ValueId ds = gradients.buffer_for(op.s);
    NormGrad grad{op.s,
                  op.stats,
                  dy,
                  gradients.take(op.s),
                  ds,
                  backward.gradient_of_parameter(op.kind.gain),
                  backward.gradient_of_parameter(op.kind.bias),
                  op.kind,
                  overlap,
                  op.split};
    if (backward.is_exact()) take_out_exact_sums(backward, grad);
    backward.emit(grad);
    gradients.add(op.s, ds);
  });
  return op.y;
}

}  // namespace

Operands Norm::operands() const {
  Operands all = terms ? Add{*terms, s}.operands() : Operands{{s}};
  all.insert(all.end(), {{kind.gain}, {kind.bias}, {squares}, {y, Access::write}, {stats, Access::write}});
  return all;
}

Normed add_and_norm(Graph& graph, const Terms& terms, const NormKind& kind) {
  const Value input = graph[terms.branch];
  ensure(input.placement != Placement::partial && input.cols % kind.groups == 0 &&
             (kind.groups == 1 || terms.is_branch_alone()),
         "{} cannot be normed", input.name);
  for (const ValueId id : {kind.gain, kind.bias}) {
    if (id == kNoValue) continue;
    const Value vector = graph[id];
    const bool spans_groups =
        vector.placement == Placement::split_rows || (kind.groups > 1 && vector.size() == input.cols);
    if (id == kind.gain && kind.bias == kNoValue && spans_groups) {
      check_columnwise(graph, id, terms.branch);
      continue;
    }
    ensure(vector.placement == placement_beside(input.placement) &&
               (vector.size() == input.cols / kind.groups || (id == kind.gain && vector.size() == 1)),
           "{} cannot norm {}", vector.name, input.name);
  }
  if (terms.is_branch_alone()) return {terms.branch, emit_norm(graph, {.s = terms.branch, .kind = kind})};
  const ValueId sum = declare_sum(graph, terms);
  return {sum, emit_norm(graph, {.terms = terms, .s = sum, .kind = kind})};
}

ValueId norm(Graph& graph, ValueId x, const NormKind& kind) {
  return add_and_norm(graph, {.branch = x}, kind).normed;
}

ValueId norm_across_ranks(Graph& graph, ValueId x, ValueId gain, float eps, const SplitRows& split) {
  ensure(graph[x].placement == Placement::split_columns, "{} is not split", graph[x].name);
  check_columnwise(graph, gain, x);
  return emit_norm(graph, {.s = x,
                           .kind = {.gain = gain, .eps = eps},
                           .squares = dots_across_ranks(graph, x, x, kNoValue, split.counted, split),
                           .split = split});
}

}  // namespace kerf
