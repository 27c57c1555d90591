#pragma once

#include <functional>

#include "model/graph/graph.h"

namespace kerf {

// A rank's experts, one after the other in each parameter, and cut over the tensor ranks as an MLP is.
struct Experts {
  ValueId in, in_bias;
  ValueId down, down_bias;  // every tensor rank has the whole of this bias
  ActivationKind activation;
  int64_t count = 1;  // of all ranks
  ExpertRank rank;
  bool overlaps = true;           // the all-to-alls with the matmuls
  bool packs_rows = false;        // the transport sends only those that are needed, and so needs staging
  TokenLeaves token_leaves = {};  // of all expert ranks, if the graph is exact
  // The first round has room for this many times the slots that even routing fills.
  double headroom = 1.5;
};

// From the shared x to the partial sum of its chosen experts' outputs. No token is dropped.
//
// If every token chose one rank's experts, that rank would have many times its usual slots. So only the first
// round keeps anything for the backward pass. The others, which are usually empty, share their memory and are
// worked out again.
//
// Spread experts take half of the tokens at a time, so that one half travels while the other is multiplied.
// `meanwhile` may add nodes that hide the first half's way there, in both passes.
//
// An exact graph has one round, and takes all the tokens at once.
ValueId mix_experts(Graph& graph, ValueId x, const Routes& routes, const Experts& experts,
                    const std::function<void()>& meanwhile = {});

}  // namespace kerf
