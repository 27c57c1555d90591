#pragma once

#include <map>
#include <string>
#include <vector>

#include "checkpoint/run_folder.h"
#include "coordinator/loss_history.h"
#include "proto/config.pb.h"

namespace kerf {

// For a checkpoint that has become the end of the schedule since it was saved.
void keep_as_end_of_schedule(const fs::path& checkpoint);

// Which of a run's checkpoints stay. A milestone and the end of a schedule are known by their own manifests,
// whatever today's config says.
class Retention {
 public:
  Retention(const RunFolder& run, const proto::CheckpointConfig& config, const LossHistory& losses)
      : run_(run), config_(config), losses_(losses) {}

  // After a save. Returns lines for the log.
  std::vector<std::string> prune();

 private:
  bool is_kept_for_good(const fs::path& checkpoint);

  const RunFolder& run_;
  const proto::CheckpointConfig& config_;
  const LossHistory& losses_;
  std::map<fs::path, bool> is_kept_by_manifest_;  // each is read once
  std::set<int> announced_;
};

}  // namespace kerf
