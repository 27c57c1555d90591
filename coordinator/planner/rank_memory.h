#pragma once

#include <vector>

#include "coordinator/planner/trial.h"

namespace kerf {

// What a rank takes of the memory that it trains in, before it has a model.
int64_t process_bytes(const proto::Config& config);

// What each pipeline rank holds, from the programs and the list of actions that it will run. The
// snapshot is sized, but is not in the total.
std::vector<proto::PipelineRank> plan_rank_memory(const proto::Config& config, const Layout& layout,
                                                  const ModelSpec& model, std::span<const int64_t> first_like,
                                                  bool trains, const Cuts& cuts, const Network& network,
                                                  int threads);

// Quick lower bounds on that, to rule layouts out by: for parameters whose state some ranks share, for
// units with that many micro-batches in flight, and for each pipeline rank.
int64_t least_state_bytes(const UnitCost& units, const Layout& layout, bool trains);
int64_t least_bytes(const Trial& trial, const UnitCost& units, int in_flight);
std::vector<int64_t> least_rank_bytes(const Trial& trial, const Cuts& cuts);
// For the fullest rank, if the layers could be cut anywhere so as to fill all ranks alike.
double least_fullest_bytes(const Trial& trial);

}  // namespace kerf
