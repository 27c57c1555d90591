#pragma once

#include <map>

#include "coordinator/planner/wiring.h"
#include "model/stage.h"
#include "model/state/ownership.h"

namespace kerf {

// What FSDP adds to a pass, in seconds.
struct ShardingCost {
  double kernels = 0;
  double wire = 0;
  // Parts of that, which nothing hides if the pass starts or ends with this unit.
  double first_all_gather = 0;
  double last_reduce_scatter = 0;
};

// What a unit's weights and gradients take: the nodes from add_step_collectives and add_weight_sharding, and
// the update.
struct StepCost {
  struct Collective {
    double at = 0;  // seconds into its pass
    double seconds = 0;
  };

  std::vector<Collective> all_gathers;  // where the forward pass waits for each
  std::vector<Collective> reductions;   // where the last pass starts each
  // After those: the vectors' all-reduces, and those within the stage of what its tensor ranks share. All of
  // a rank's vectors travel together, so it pays their latency once.
  double closing_seconds = 0;
  double closing_latency = 0;
  double between_stages = 0;  // for a tied embedding
  double update_bytes = 0;
  // For each of Muon's matrices: its iterations on one rank, and its ways there and back. Then all their
  // broadcasts to the other teams.
  struct Orthogonalization {
    double computing = 0;
    double transfers = 0;
    int64_t count = 1;  // of such matrices, on all of a stage's ranks
  };
  std::vector<Orthogonalization> muon_matrices;
  double muon_broadcasts = 0;
  std::array<ShardingCost, 3> sharding;  // by Pass
};

// The ownership of each kind of unit, on the busiest tensor rank of replica 0. The embedding and the head are
// found together, as they may be tied.
using UnitOwnerships = std::map<int64_t, Ownership>;
UnitOwnerships find_unit_ownerships(const ModelSpec& model, const Layout& layout,
                                    std::span<const int64_t> first_like, const proto::Config& config);

// By unit.
class StepCosts {
 public:
  StepCosts(const proto::Config& config, const Layout& layout, const ModelSpec& model, bool trains,
            std::span<const int64_t> first_like, const UnitOwnerships& ownerships, const Network& network,
            const Wiring& wiring);

  const StepCost& operator[](int64_t unit) const { return kinds_.at(first_like_[unit]); }

 private:
  std::span<const int64_t> first_like_;
  std::map<int64_t, StepCost> kinds_;
};

}  // namespace kerf
