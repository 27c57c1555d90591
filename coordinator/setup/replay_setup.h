#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/pin.h"
#include "checkpoint/run_folder.h"
#include "proto/cluster.pb.h"
#include "proto/plan.pb.h"

namespace kerf {

// A job that takes a run's steps again, from the checkpoint before one of them up to that one. Nothing here
// writes.
struct ReplaySetup {
  proto::Job job;
  proto::Manifest resumed;  // of job.resume_from, if there is one
  std::shared_ptr<PinnedCheckpoint> pin;
  // How the run took those steps.
  proto::Config original;
  std::optional<proto::Manifest> next;  // the first checkpoint that has them
  bool pins_layout = false;             // an override does
  std::string device;
  std::vector<std::string> notes;
};

// Those that may be overridden.
std::vector<std::string> replay_keys();

// All but the plan. `first_step` is the run's, which for a branch is not 1.
ReplaySetup set_up_replay(const RunFolder& run, int first_step, int step, const proto::Config& overrides);
// On as many ranks as the run had, it takes the run's layout.
void plan_replay(ReplaySetup& setup, const proto::Cluster& cluster);

}  // namespace kerf
