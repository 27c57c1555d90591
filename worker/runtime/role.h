#pragma once

#include <vector>

#include "model/state/muon_rounds.h"
#include "worker/observe/accountant.h"
#include "worker/runtime/groups.h"

namespace kerf {

// What a rank is within the job. Making one joins the groups, so all ranks do it together.
struct Role {
  Layout layout;
  Partition partition;
  int64_t leaves;  // of a sequence
  Coordinate at;
  Ownership ownership;
  Groups groups;

  Role(const proto::Job& job, int rank, Accountant& transport)
      : layout(Layout::of(job.plan())),
        partition(Partition::of(job.plan(), job.config())),
        leaves(sequence_leaves(job.config())),
        at(layout.mesh.coordinate_of(rank)),
        ownership(find_ownership(job.model(), partition, rank)),
        groups(transport, layout.mesh, at, ownership.shared,
               {muon_team(partition, at), muon_team(partition, at, true)}) {
    transport.count_as_bubble(groups.everyone());
  }

  TensorRank tensor_rank() const { return partition.tensor_rank_of(at); }
  ContextRank context_rank() const { return {at.context_rank, layout.mesh.context, leaves}; }

  ExpertRank expert_rank() const { return {layout.mesh.place_on(Axis::expert, at), layout.mesh.expert}; }

  // This replica's share of some samples.
  Range share_of(Range samples) const {
    return share(samples.size(), layout.mesh.data, at.replica).shifted(samples.begin);
  }
};

}  // namespace kerf
