#pragma once

#include <memory>
#include <optional>
#include <string>

#include "checkpoint/run_folder.h"
#include "coordinator/committer.h"
#include "coordinator/setup/backend_choice.h"
#include "coordinator/setup/run_setup.h"
#include "coordinator/watch/accounts.h"
#include "coordinator/watch/hardware.h"
#include "coordinator/watch/log.h"
#include "coordinator/watch/metrics_file.h"
#include "coordinator/watch/prediction_check.h"
#include "coordinator/watch/slow_ranks.h"
#include "coordinator/watch/spikes.h"
#include "coordinator/watch/step_lines.h"
#include "coordinator/watch/tensorboard.h"
#include "proto/cluster.pb.h"
#include "proto/report.pb.h"

namespace kerf {

// Turns a config into a job for the workers, and their reports into the log, the metrics and committed
// checkpoints. It runs on rank 0, and takes no part inside a step.
class Coordinator {
 public:
  // Plans the run that `setup` has made of the back end's config. The run's folder is left untouched until
  // the layout has been accepted too.
  Coordinator(BackendChoice backend, RunSetup setup, const fs::path& config_path,
              const proto::Cluster& cluster, Pulse& pulse);

  const proto::Job& job() const { return setup_.job; }
  // Of the checkpoint that the job resumes, for the workers; empty if there is none.
  proto::Manifest take_manifest() {
    return std::exchange(setup_.start.resumed, {}).value_or(proto::Manifest());
  }

  void receive(const proto::Report& report);
  // After any commit that is under way.
  void record_failure(const std::exception& failure) {
    committer_.finish();
    log_.record_error(failure.what());
  }

 private:
  void open_run(const fs::path& config_path);
  void write_notes() const;
  void on_ready(const proto::ReadyReport& ready);
  void on_trace(const proto::TraceReport& trace);
  void on_step(const proto::Report& report);
  void on_accounts(const proto::AccountsReport& accounts);
  void advise_on_layout();
  void on_end(const proto::EndReport& end);

  BackendChoice backend_;
  proto::Cluster cluster_;
  Pulse& pulse_;
  RunSetup setup_;
  RunFolder folder_;
  Log log_;
  SpikeFinder spikes_;
  LossHistory losses_;
  MetricsFile metrics_;
  TensorBoard tensorboard_;
  Backlog background_;  // writes traces, and plans again
  Committer committer_;
  Accounts accounts_;
  SlowRanks slow_ranks_;
  PredictionCheck prediction_check_;
  std::optional<Peak> peak_;
  std::unique_ptr<StepLines> step_lines_;  // once the workers are ready
};

}  // namespace kerf
