#include "model/graph/ops/linear.h"

#include <utility>

#include "core/error.h"
#include "model/graph/gradients.h"

namespace kerf {
namespace {

Cost matmul_cost(const Graph& graph, ValueId per_token, ValueId matrix, const Operands& operands) {
  return {.flops = 2.0 * static_cast<double>(graph[per_token].rows.size()) *
                   static_cast<double>(graph[matrix].size()),
          .bytes = graph.bytes_moved(operands)};
}

Placement matmul_placement(const Value& x, const Value& weight) {
  if (x.placement == Placement::shared && weight.placement == Placement::split_rows) {
    return Placement::split_columns;
  }
  if (weight.placement == Placement::shared &&
      (x.placement == Placement::shared || x.placement == Placement::partial)) {
    return x.placement;
  }
  ensure(x.placement == Placement::split_columns && weight.placement == Placement::split_columns,
         "the placements of {} and {} do not fit", x.name, weight.name);
  return Placement::partial;
}

ValueId input_gradient_for(Gradients& gradients, ValueId x, ValueId weight) {
  return gradients.graph()[weight].placement == Placement::split_rows ? gradients.terms_for(x)
                                                                      : gradients.buffer_for(x);
}

}  // namespace

Cost Linear::cost(const Graph& graph) const {
  return matmul_cost(graph, x, weight, operands());
}
Cost LinearInputGrad::cost(const Graph& graph) const {
  return matmul_cost(graph, dy, weight, operands());
}
Cost LinearWeightGrad::cost(const Graph& graph) const {
  return matmul_cost(graph, dy, d_weight, operands());
}

void emit_linear_grads(Graph& graph, ValueId x, ValueId weight, ValueId dy, ValueId dx) {
  if (graph.requires_grad(x))
    graph.emit(LinearInputGrad{dy, weight, dx, graph[dx].is_wide() ? leaves_of(graph, weight) : Leaves()});
  if (graph.requires_grad(weight))
    graph.emit(
        LinearWeightGrad{dy, x, graph.gradient_of_parameter(weight), graph.leaves_among(graph[dy].rows)});
}

ValueId linear(Graph& graph, ValueId x, ValueId weight, std::string name) {
  const Value matrix = graph[weight];
  ensure(graph[x].cols == matrix.cols, "the widths of {} and {} differ", graph[x].name, matrix.name);
  const bool is_wide = graph.is_exact() && matrix.placement == Placement::split_columns;
  const ValueId y =
      graph.activation_beside(x, std::move(name), matrix.rows.size(), matmul_placement(graph[x], matrix),
                              is_wide ? DType::float64 : graph.compute());
  graph.emit(Linear{x, weight, y, false, is_wide ? leaves_of(graph, weight) : Leaves()});
  graph.on_backward(y, [=](Gradients& gradients, ValueId dy) {
    const ValueId dx = input_gradient_for(gradients, x, weight);
    emit_linear_grads(gradients.graph(), x, weight, dy, dx);
    gradients.add(x, dx);
  });
  return y;
}

void add_low_rank_terms(Graph& graph, ValueId x, const std::vector<LowRankTerm>& terms, ValueId y) {
  for (const auto& [inputs, weight, outputs] : terms) {
    ensure(graph[y].placement == matmul_placement(graph[x], graph[weight]), "{} is no term of {}",
           graph[weight].name, graph[y].name);
    graph.emit(Linear{graph.column_view(x, inputs), weight, graph.column_view(y, outputs), true,
                      graph[y].is_wide() ? Leaves{inputs.size()} : Leaves()});
  }
  graph.on_backward(y, [=](Gradients& gradients, ValueId dy) {
    Graph& backward = gradients.graph();
    const ValueId dx = input_gradient_for(gradients, x, terms.front().weight);
    Range latest;
    for (const auto& [inputs, weight, outputs] : terms) {
      const ValueId total = backward.column_view(dx, inputs);
      const bool is_first = std::exchange(latest, inputs) != inputs;
      const ValueId term = is_first ? total : backward.activation_like(total, "d_term");
      emit_linear_grads(backward, backward.column_view(x, inputs), weight, backward.column_view(dy, outputs),
                        term);
      if (!is_first) backward.emit(sum_of(backward, total, term, total));
    }
    gradients.add(x, dx);
    gradients.add(y, dy);  // for the matmul that made y
  });
}

ValueId linear_by_head(Graph& graph, ValueId x, ValueId weight, std::string name) {
  const Value matrix = graph[weight];
  const int64_t heads = graph[x].cols / matrix.cols;
  ensure(graph[x].placement == Placement::split_columns && matrix.placement == Placement::shared &&
             graph[x].cols == heads * matrix.cols,
         "{} does not fit the heads of {}", matrix.name, graph[x].name);
  const ValueId y =
      graph.activation_beside(x, std::move(name), heads * matrix.rows.size(), Placement::split_columns);
  for (int64_t head = 0; head < heads; ++head) {
    graph.emit(Linear{head_view(graph, x, heads, head), weight, head_view(graph, y, heads, head)});
  }
  graph.on_backward(y, [=](Gradients& gradients, ValueId dy) {
    Graph& backward = gradients.graph();
    const ValueId dx = gradients.buffer_for(x);
    for (int64_t head = 0; head < heads; ++head) {
      const ValueId d_head = head_view(backward, dy, heads, head);
      const ValueId dx_head = head_view(backward, dx, heads, head);
      emit_linear_grads(backward, head_view(backward, x, heads, head), weight, d_head, dx_head);
    }
    gradients.add(x, dx);
  });
  return y;
}

ValueId head_view(Graph& graph, ValueId x, int64_t heads, int64_t head) {
  return graph.column_view(x, share(graph[x].cols, heads, head));
}

}  // namespace kerf
