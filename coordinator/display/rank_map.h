#pragma once

#include "coordinator/display/table.h"
#include "proto/cluster.pb.h"
#include "proto/plan.pb.h"

// Tables of what a plan gives each rank. Like rows are folded, so they are short on any number of ranks.
namespace kerf {

// Ranks and hosts against layers and tensor-parallel slices.
Lines map_ranks(const proto::Job& job, const proto::Cluster& cluster);
// Each pipeline rank's memory, by kind.
Lines map_memory(const proto::Job& job);
// As in "embedding, layers 0-7".
std::string describe_pipeline_rank(const proto::Job& job, int rank);

}  // namespace kerf
