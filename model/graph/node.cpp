#include "model/graph/node.h"

#include "model/graph/graph.h"

namespace kerf {

Operands operands_of(const Node& node) {
  Operands operands = visit_op(node, [](const auto& op) { return op.operands(); });
  std::erase_if(operands, [](const Operand& operand) { return operand.id == kNoValue; });
  return operands;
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
  if (is_one_of<Linear, LinearInputGrad, LinearWeightGrad>(kernel)) return KernelKind::matmul;
  return is_one_of<Attention, AttentionGrad>(kernel) ? KernelKind::attention : KernelKind::elementwise;
}

int64_t update_bytes_per_element(DType compute) {
  // The norm reads the gradient. AdamW reads and writes it, the weight and both moments, and writes any copy.
  return 9 * size_of(DType::float32) + (compute == DType::float32 ? 0 : size_of(compute));
}

}  // namespace kerf
