#pragma once

#include "model/graph/memory_plan.h"
#include "model/state/ownership.h"

namespace kerf {

// Under FSDP the store has only a shard of each matrix, so the whole weights and gradients become
// activations. In each pass that uses them:
//
//   weights     are all-gathered ahead of their first use, behind the work on as many weights before them
//   gradients   start as zeros, are reduce-scattered after their last use, and join the store's as much later
//
// So a pass holds about a layer of each. Without `overlaps`, every collective is waited for at once.
void add_weight_sharding(const Ownership& ownership, bool overlaps, Graph& graph, Passes& passes);

}  // namespace kerf
