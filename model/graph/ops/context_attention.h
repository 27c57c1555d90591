#pragma once

#include "model/graph/context_rank.h"
#include "model/graph/ops/attention.h"

namespace kerf {

// attention(), where the op's values have only a context rank's chunks of each sequence. Keys and values are
// all-gathered a few heads at a time, and again in the backward pass, which reduce-scatters their gradients.
// With `overlaps`, the heads before and after hide that. An exact graph takes a leaf of the queries at a
// time, on any number of ranks.
ValueId context_attention(Graph& graph, const Attention& op, ValueId sinks, ContextRank rank, bool overlaps);

}  // namespace kerf
