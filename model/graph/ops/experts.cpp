#include "model/graph/ops/experts.h"

#include "model/graph/graph.h"

namespace kerf {

Operands Slots::with(Operands others) const {
  others.insert(others.begin(), {{routes}, {starts}, {choices}, {places}});
  return others;
}

double Slots::bytes_of(const Graph& graph, std::initializer_list<ValueId> values) const {
  int64_t a_row = 0;
  for (const ValueId id : values) a_row += graph.values()[id].cols * size_of(graph.values()[id].dtype);
  return expected_rows * static_cast<double>(a_row);
}

Operands GroupedMatmul::operands() const {
  if (writes == Writes::y) return slots.with({{x}, {weight}, {y, Access::write}});
  if (writes == Writes::x) return slots.with({{y}, {weight}, {x, Access::write}});
  return slots.with({{token_leaves.rest}, {y}, {x}, {weight, Access::update}});
}

Cost GroupedMatmul::cost(const Graph& graph) const {
  const double share_in_use = std::min(1.0, slots.expected_rows / static_cast<double>(slots.experts.size()));
  return {
      .flops = 2 * slots.expected_rows * static_cast<double>(graph.values()[x].cols * graph.values()[y].cols),
      .bytes = slots.bytes_of(graph, {x, y}) +
               share_in_use *
                   graph.bytes_moved({{weight, writes == Writes::weight ? Access::update : Access::read}})};
}

Cost Combine::cost(const Graph& graph) const {
  return {.bytes = slots.bytes_of(graph, {x}) + (accumulates ? 0 : graph.bytes_moved({{y}}))};
}

}  // namespace kerf
