#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "core/file.h"
#include "proto/config.pb.h"

namespace kerf {

// From here on SIGUSR1, SIGTERM, SIGHUP and SIGINT ask the run to save and stop, and a second SIGINT ends the
// process. run.time_limit counts from this call too.
void listen_for_stop_signals();
bool has_stop_signal();
// The process that sent the latest SIGTERM, or 0.
int sender_of_termination();

// What one rank knows of reasons to stop early. A request is a number, and 0 is none, so that the ranks can
// agree on the greatest of theirs.
class StopRequests {
 public:
  StopRequests(const proto::RunConfig& config, int rank);

  // After each step. `saving_seconds` is how long this rank would need for a save.
  double poll(double saving_seconds);
  std::string describe(double request) const;

 private:
  const proto::RunConfig& config_;
  int rank_;
  fs::path stop_file_;
  std::shared_ptr<std::atomic<bool>> has_stop_file_;  // on rank 0
  double last_poll_;
  double longest_step_ = 0;  // with its evaluation and save
};

}  // namespace kerf
