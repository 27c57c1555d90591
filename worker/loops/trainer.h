#pragma once

#include "worker/input/job_data.h"
#include "worker/observe/diagnostics.h"
#include "worker/optim/balancer.h"
#include "worker/optim/exact_gradient.h"
#include "worker/optim/optimizer.h"
#include "worker/optim/orthogonalizer.h"
#include "worker/runtime/rank_model.h"

namespace kerf {

// One rank's model, data and optimizer. Making one waits for no other rank; all ranks call its methods
// together.
class Trainer {
 public:
  Trainer(const proto::Job& job, const World& world, const Backend& backend, const Role& role);

  const proto::Progress& progress() const { return progress_; }
  const ParameterStore& store() const { return model_.runtime().store; }

  // After load_state, which under ZeRO-1 reads only the rows that the rank updates.
  void gather_weights() {
    model_.start_all_gathers();
    model_.wait_for_all_gathers();
  }

  // If the gradient is not finite, the step uses up its samples and changes nothing else. The report
  // has only this rank's term of the digest.
  proto::StepReport step();
  std::optional<double> validation_loss(const RankModel::GivesUp& gives_up);
  // Whether a few of the samples of the latest update no longer give a finite loss.
  bool has_ruined_weights();
  // See worker/state/copy_check.h.
  std::string find_unequal_copies();

  // See RankModel.
  bool has_read_next_batch() { return model_.has_read_next_batch(); }
  void trust_next_batch(bool is_read_everywhere) { model_.trust_next_batch(is_read_everywhere); }
  // After the last step, so that no collective is left under way.
  void finish() { model_.wait_for_all_gathers(); }

 private:
  void issue_step(Range samples, const UpdateStep& update, bool is_diagnosed);
  void find_norm(const Tensor& squares);

  const proto::Config& config_;
  const World& world_;
  const Role& role_;
  int64_t eval_samples_;
  int64_t samples_a_round_;  // a micro-batch on each replica
  Accountant& accountant_;
  proto::Progress progress_;
  Range sound_samples_;  // of the latest update
  JobData data_;
  std::unique_ptr<Diagnostics> diagnostics_;  // only on request
  Balancer balancer_;
  RankModel model_;
  Optimizer optimizer_;
  Orthogonalizer orthogonalizer_;
  std::unique_ptr<ExactGradient> exact_gradient_;  // only in an exact run
};

}  // namespace kerf
