#pragma once

#include <map>
#include <tuple>

#include "coordinator/planner/memory_load.h"
#include "coordinator/planner/trial.h"

namespace kerf {

// A layout with its cuts, and the memory that it will really take.
struct Arrangement {
  Layout layout;
  Cuts cuts;
  std::vector<proto::PipelineRank> ranks;
};

// One job on one cluster. It works out what layouts would take there, and compiles nothing twice.
class Estimator {
 public:
  // `config` is filled in, but for the layout.
  Estimator(proto::Config config, const ModelSpec& model, const proto::Cluster& cluster, Purpose purpose);

  const proto::Config& config() const { return config_; }
  const ModelSpec& model() const { return model_; }
  Purpose purpose() const { return purpose_; }
  int ranks() const { return ranks_; }
  int most_threads() const { return most_threads_; }
  const Speeds& speeds() const { return network_.speeds(); }

  int ranks_a_host() const { return network_.ranks_on_first_host(); }

  Trial trial_of(const Layout& layout);
  Arrangement arrange(const Layout& layout, Cuts cuts) const;
  // What the coordinator's process holds besides, in the memory that it trains in, to commit a checkpoint.
  int64_t commit_bytes(const Layout& layout) const;
  MemoryLoad load_of(const Arrangement& arrangement, Room room);

  // Lower bounds on the share of the room that a layout takes: however it is cut, and when cut so.
  double least_share(const Layout& layout, Room room);
  double least_share(const Trial& trial, const Cuts& cuts, Room room);
  // Whether that many ranks have room for one copy of the state between them.
  bool could_hold_state(int ranks);
  // Of the largest memory: for the fullest rank, and for the unit that needs the most.
  double least_share_of_a_rank(const Trial& trial, Room room) const;
  double least_share_of_a_unit(const Layout& layout);

 private:
  const StepCosts& step_costs_of(const Layout& layout, const Wiring& wiring);
  const UnitCosts& units_of(const Layout& layout);
  double least_bytes_alone(const Layout& layout, const UnitCost& units) const;

  proto::Config config_;
  const ModelSpec& model_;
  Purpose purpose_;
  int ranks_;
  int most_threads_;
  int64_t tensors_;  // of the model
  Network network_;
  Memories memories_;
  std::vector<int64_t> first_like_;
  std::map<std::tuple<int, int, int, int, int, bool, proto::Recompute, bool>, UnitCosts> units_;
  std::map<std::tuple<int, bool, int, int, int, bool, bool>, UnitOwnerships> ownerships_;
  std::map<std::tuple<Mesh, int, int, bool, proto::Recompute, bool, bool>, StepCosts> step_costs_;
  std::map<Mesh, std::pair<Wiring, std::vector<double>>> wirings_;  // with their rooms
};

}  // namespace kerf
