#pragma once

#include <optional>
#include <string>
#include <vector>

#include "checkpoint/run_folder.h"
#include "proto/cluster.pb.h"
#include "proto/plan.pb.h"

namespace kerf {

// A run's latest launch, as far as its folder tells.
struct StoredJob {
  // With a config, if there is one to read. With a model and a plan too, if the layout is known; then the
  // three agree, and the stages cover the model.
  proto::Job job;
  std::optional<proto::Cluster> cluster;  // if that launch measured its ranks
  std::vector<proto::Account> accounts;   // each rank's mean step, as of the last save
  int accounted_steps = 0;
  std::vector<std::string> notes;  // what could not be used, and why
};

// Only reads, and takes no lock. A file that is damaged costs its part, and gets a note.
StoredJob read_stored_job(const RunFolder& run);

}  // namespace kerf
