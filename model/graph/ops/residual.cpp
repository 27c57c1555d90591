#include "model/graph/ops/residual.h"

#include "core/error.h"
#include "core/random.h"
#include "model/graph/gradients.h"

namespace kerf {

Dropout Dropout::at(std::string_view site, double rate) {
  return {static_cast<uint32_t>(Random(0, site).bits(0)), static_cast<uint32_t>(rate * 0x1p24),
          static_cast<float>(1 / (1 - rate))};
}

void check_columnwise(const Graph& graph, ValueId parameter, ValueId x) {
  if (parameter == kNoValue) return;
  const Value vector = graph[parameter];
  const Placement placement = graph[x].placement;
  ensure(
      vector.dtype == DType::float32 && vector.size() == graph[x].cols && placement != Placement::partial &&
          vector.placement ==
              (placement == Placement::split_columns ? Placement::split_rows : placement_beside(placement)),
      "{} does not fit the columns of {}", vector.name, graph[x].name);
}

void add_bias_gradient(Graph& graph, ValueId bias, ValueId gradient) {
  if (graph.requires_grad(bias)) add_rows(graph, gradient, graph.gradient_of_parameter(bias));
}

void add_rows(Graph& graph, ValueId x, ValueId total) {
  graph.emit(graph[total].is_wide() ? Kernel(SumExactly{x, total}) : SumRows{x, total});
}

ValueId declare_sum(Graph& graph, const Terms& terms) {
  const Value added = graph[terms.branch];
  if (terms.x != kNoValue) {
    const Value stream = graph[terms.x];
    ensure(stream.rows == added.rows && stream.cols == added.cols && stream.placement == added.placement,
           "{} cannot be added to {}", added.name, stream.name);
  }
  check_columnwise(graph, terms.bias, terms.branch);
  ensure(!terms.dropout || (terms.noise != kNoValue && graph[terms.noise].rows == added.rows),
         "a mask would not follow the rows of {}", added.name);
  const ValueId sum = graph.activation_like(terms.branch, terms.x == kNoValue ? added.name : "stream");
  graph.on_backward(sum, [=](Gradients& gradients, ValueId d_sum) {
    if (terms.x != kNoValue) gradients.add(terms.x, d_sum);
    const Graph& backward = gradients.graph();
    if (!backward.requires_grad(terms.branch) && !backward.requires_grad(terms.bias)) return;
    ValueId d_branch = d_sum;
    if (terms.changes_branch()) {
      d_branch = gradients.buffer_for(terms.branch);
      gradients.graph().emit(Add{
          {.branch = d_sum, .scale = terms.scale, .dropout = terms.dropout, .noise = terms.noise}, d_branch});
    }
    add_bias_gradient(gradients.graph(), terms.bias, d_branch);
    gradients.add(terms.branch, d_branch);
  });
  return sum;
}

ValueId add(Graph& graph, const Terms& terms) {
  if (terms.is_branch_alone()) return terms.branch;
  const ValueId sum = declare_sum(graph, terms);
  const bool is_wide = graph[sum].is_wide();
  ensure(!is_wide || (terms.bias == kNoValue && !terms.changes_branch()),
         "a wide sum takes only plain terms");
  graph.emit(is_wide ? Kernel(AddExactly{terms.x, terms.branch, sum, Grid::activations}) : Add{terms, sum});
  return sum;
}

ValueId broadcast(Graph& graph, ValueId parameter, ValueId rows_of) {
  const ValueId y =
      graph.activation_beside(rows_of, "broadcast", graph[parameter].size(), graph[rows_of].placement);
  check_columnwise(graph, parameter, y);
  graph.emit(Add{{.bias = parameter}, y});
  graph.on_backward(
      y, [=](Gradients& gradients, ValueId dy) { add_bias_gradient(gradients.graph(), parameter, dy); });
  return y;
}

}  // namespace kerf
