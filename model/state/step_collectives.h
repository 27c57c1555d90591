#pragma once

#include "model/stage.h"
#include "model/state/ownership.h"

namespace kerf {

// What the rank's store holds of a bucket.
ValueId value_of_bucket(Graph& graph, const StateLayout& layout, size_t index, Storage storage);

// Adds the collectives that a step takes once to the program of some of a rank's units, for the buckets that
// those use first:
//
//   forward     waits for a sharded bucket's weights, just before their first use
//   last pass   starts a bucket's all-reduce or reduce-scatter, once nothing more is added to it
//   reduce      waits for those; the rank's first program then all-reduces what other ranks hold too
//   gather      starts each sharded bucket's all-gather, after the update
//   settle      waits for those, for any other reader of the weights
//
// Under FSDP a sharded bucket has only an all-reduce of the rank's shard, if other ranks have that too.
// Without overlap, a collective is started and waited for in `reduce` or in `gather`.
void add_step_collectives(const Ownership& ownership, const StageOptions& options, Graph& graph,
                          Passes& passes);

}  // namespace kerf
