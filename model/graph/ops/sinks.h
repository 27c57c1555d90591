#pragma once

#include <string_view>

#include "model/graph/ops/attention.h"

namespace kerf {

// Gives each head's softmax one more score, its sink, which has no value: lse becomes log(e^lse + e^sink),
// and y shrinks by as much as the sum grows. Attention's own backward pass is right for those results.
struct JoinSinks {
  static constexpr std::string_view kName = "join_sinks";
  ValueId sinks;   // [heads, 1], float32
  ValueId y, lse;  // as attention left them
  int64_t query_len;

  Operands operands() const { return {{sinks}, {y, Access::update}, {lse, Access::update}}; }
};

// Each token's term of a sink's gradient: -e^(sink - lse) times the dot product of its head's y and dy.
struct SinkGrad {
  static constexpr std::string_view kName = "sink_grad";
  JoinSinks forward;
  ValueId dy;
  ValueId terms;  // [tokens, heads], float32

  Operands operands() const {
    return {{forward.sinks}, {forward.y}, {forward.lse}, {dy}, {terms, Access::write}};
  }
};

// Both do nothing for kNoValue. The second takes the gradient of those sinks, which may be that too.
void emit_sinks(Graph& graph, const Attention& op, ValueId sinks);
void emit_sink_grad(Graph& graph, const AttentionGrad& op, ValueId sinks, ValueId d_sinks);

}  // namespace kerf
