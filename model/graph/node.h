#pragma once

#include <variant>

#include "core/overloaded.h"
#include "model/graph/ops/activation.h"
#include "model/graph/ops/attention.h"
#include "model/graph/ops/collectives.h"
#include "model/graph/ops/embed.h"
#include "model/graph/ops/exact.h"
#include "model/graph/ops/experts.h"
#include "model/graph/ops/join_heads.h"
#include "model/graph/ops/linear.h"
#include "model/graph/ops/loss.h"
#include "model/graph/ops/norm.h"
#include "model/graph/ops/residual.h"
#include "model/graph/ops/rope.h"
#include "model/graph/ops/router.h"
#include "model/graph/ops/sinks.h"

namespace kerf {

// What a back end runs. Each op has a kName and operands(), and a cost(graph) unless that is one pass over
// its operands. The function beside it in ops/ adds it to a graph, checks shapes and gives its backward rule.
using Kernel = std::variant<Embed, EmbedGrad, Linear, LinearInputGrad, LinearWeightGrad, Norm, NormGrad,
                            RowDots, Add, SumRows, Rope, JoinHeads, JoinHeadsGrad, Attention, AttentionGrad,
                            CachedAttention, KvCacheWrite, Activate, ActivateGrad, LogitStats, CrossEntropy,
                            AddUp, JoinSinks, SinkGrad, RouteTokens, CountChoices, RouteTokensGrad,
                            SortChoices, Dispatch, GroupedMatmul, ActivateSlots, ActivateSlotsGrad, Combine,
                            SumSlots, BiasDots, AddExactly, SumExactly, RoundSum>;

using Node = std::variant<Kernel, StartAllReduce, StartReduceScatter, StartAllGather, StartAllToAll, Wait>;

template <class Visitor>
auto visit_op(const Node& node, const Visitor& visitor) {
  return std::visit(Overloaded{[&](const Kernel& kernel) { return std::visit(visitor, kernel); },
                               [&](const auto& exchange) { return visitor(exchange); }},
                    node);
}

template <class... Ops>
bool is_one_of(const Node& node) {
  return visit_op(node, []<class Op>(const Op& /*op*/) { return (std::is_same_v<Op, Ops> || ...); });
}

// Those that are present.
Operands operands_of(const Node& node);
// None unless it starts a collective.
std::optional<Peers> peers_of(const Node& node);
// The tokens that it works on. None if it runs whatever the micro-batch, even on an empty one.
std::optional<Range> tokens_of(const Node& node, const Graph& graph);

// Whether it has work even on a micro-batch that lacks those tokens.
inline bool runs_without_tokens(const Node& node) {
  return is_one_of<RouteTokens, StartAllToAll, Wait>(node);
}

Cost cost_of(const Node& node, const Graph& graph);

// Kernels of one kind have one throughput, which is all that the probe measures and the planner knows.
enum class KernelKind : uint8_t { matmul, attention, elementwise };
KernelKind kind_of(const Kernel& kernel);

}  // namespace kerf
