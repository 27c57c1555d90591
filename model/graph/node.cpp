#include "model/graph/node.h"

#include "model/graph/graph.h"

namespace kerf {

Operands operands_of(const Node& node) {
  Operands operands = visit_op(node, [](const auto& op) { return op.operands(); });
  std::erase_if(operands, [](const Operand& operand) { return operand.id == kNoValue; });
  return operands;
}

std::optional<Peers> peers_of(const Node& node) {
  return visit_op(node, [](const auto& op) -> std::optional<Peers> {
    if constexpr (requires { op.peers; }) return op.peers;
    return std::nullopt;
  });
}

std::optional<Range> tokens_of(const Node& node, const Graph& graph) {
  std::optional<Range> common;
  for (const Operand& operand : operands_of(node)) {
    const Value& value = graph.values()[operand.id];
    // A rank with none of those tokens of its own still takes part in an exchange of them.
    if (!std::holds_alternative<Kernel>(node) && value.placement == Placement::split_tokens) continue;
    if (const auto tokens = value.tokens()) common = intersect(*tokens, common.value_or(*tokens));
  }
  return common;
}

Cost cost_of(const Node& node, const Graph& graph) {
  return visit_op(node, [&](const auto& op) {
    if constexpr (requires { op.cost(graph); }) {
      return op.cost(graph);
    } else {
      return Cost{.bytes = graph.bytes_moved(op.operands())};
    }
  });
}

KernelKind kind_of(const Kernel& kernel) {
  if (is_one_of<Linear, LinearInputGrad, LinearWeightGrad, GroupedMatmul>(kernel)) return KernelKind::matmul;
  return is_one_of<Attention, AttentionGrad>(kernel) ? KernelKind::attention : KernelKind::elementwise;
}

}  // namespace kerf
