#include "model/graph/gradients.h"

#include <algorithm>

#include "core/error.h"

namespace kerf {

Placement gradient_placement(Placement placement) {
  if (placement == Placement::shared) return Placement::partial;
  return placement == Placement::partial ? Placement::shared : placement;
}

Kernel sum_of(const Graph& graph, ValueId x, ValueId term, ValueId sum, Grid grid) {
  return graph[sum].is_wide() ? Kernel(AddExactly{x, term, sum, grid}) : Add{{x, term}, sum};
}

ValueId Gradients::buffer_for(ValueId x) {
  const Value value = graph_[x];
  const bool is_part = value.storage == Storage::view && value.cols < graph_[value.source].cols;
  if (is_part && !places_.contains(x)) return place_of(x);
  return graph_.activation_beside(x, "d_" + value.name, value.cols, gradient_placement(value.placement),
                                  value.is_wide() ? graph_.compute() : value.dtype);
}

ValueId Gradients::terms_for(ValueId x) {
  if (!graph_.is_exact()) return buffer_for(x);
  const Value value = graph_[x];
  return graph_.activation_beside(x, "d_" + value.name, value.cols, Placement::partial, DType::float64);
}

ValueId Gradients::place_of(ValueId part) {
  if (places_.contains(part)) return places_[part];
  const Value value = graph_[part];
  if (!joined_.contains(value.source)) joined_[value.source] = buffer_for(value.source);
  return places_[part] =
             graph_.view(joined_[value.source], value.rows, Range{0, value.cols}.shifted(value.first_column),
                         gradient_placement(value.placement));
}

void Gradients::add(ValueId x, ValueId term) {
  const Value value = graph_[x];
  const Value given = graph_[term];
  ensure(given.rows == value.rows && given.cols == value.cols &&
             given.placement == gradient_placement(value.placement),
         "{} is no gradient for {}", given.name, value.name);
  if (!graph_.requires_grad(x)) return;
  if (const ValueId earlier = take_terms(x); earlier != kNoValue) {
    const bool is_wide = given.is_wide() || graph_[earlier].is_wide();
    const ValueId sum = is_wide ? terms_for(x) : graph_.activation_like(term, "d_" + value.name);
    graph_.emit(sum_of(graph_, earlier, term, sum));
    term = sum;
  }
  gradient_[x] = term;
}

ValueId Gradients::take(ValueId x) {
  const ValueId terms = take_terms(x);
  return terms != kNoValue && graph_[terms].is_wide() ? sum_on_first_rank(graph_, terms, Grid::gradients)
                                                      : terms;
}

ValueId Gradients::take_terms(ValueId x) {
  const auto entry = gradient_.extract(x);
  return entry ? entry.mapped() : kNoValue;
}

void Gradients::derive(const std::vector<ValueId>& inputs) {
  const std::vector<Graph::BackwardRule> rules = graph_.backward_rules();
  std::for_each(rules.rbegin(), rules.rend(), [&](const Graph::BackwardRule& rule) { rule(*this); });
  for (const auto& [x, gradient] : gradient_) {
    ensure(std::ranges::count(inputs, x) > 0, "no backward rule takes the gradient of {}", graph_[x].name);
  }
}

std::vector<ValueId> split_columns(Graph& graph, ValueId x, const std::vector<ColumnPart>& wanted) {
  const Value whole = graph[x];
  std::vector<ValueId> parts;
  Range columns;
  for (const auto& [width, is_copied] : wanted) {
    ensure(width > 0 && (!is_copied || whole.placement == Placement::split_columns), "no such part of {}",
           whole.name);
    columns = {columns.end, columns.end + width};
    parts.push_back(graph.view(x, whole.rows, columns, is_copied ? Placement::shared : whole.placement));
  }
  ensure(parts.size() > 1 && columns.end == whole.cols, "the parts of {} do not make it up", whole.name);

  graph.on_backward([x, parts](Gradients& gradients) {
    Graph& backward = gradients.graph();
    if (!backward.requires_grad(x)) return;
    for (const ValueId part : parts) {
      const ValueId term = gradients.take(part);
      ensure(term != kNoValue, "a part of {} feeds nothing", backward[x].name);
      if (const ValueId place = gradients.place_of(part); term != place)
        backward.emit(Add{{.branch = term}, place});
    }
    gradients.add(x, backward[gradients.place_of(parts.front())].source);
  });
  return parts;
}

}  // namespace kerf
