#include "coordinator/setup/replay_setup.h"

#include <fmt/format.h>

#include "checkpoint/manifest.h"
#include "checkpoint/stored_model.h"
#include "coordinator/planner/planner.h"
#include "coordinator/report/stored_job.h"
#include "coordinator/resume/step_data.h"
#include "coordinator/setup/backend_choice.h"
#include "model/stage.h"
#include "proto/fields.h"

namespace kerf {
namespace {

// A checkpoint has the settings of the launch that made it. After the last, they are the latest launch's.
void find_settings(const RunFolder& run, const std::optional<fs::path>& next, ReplaySetup& setup) {
  if (next) {
    const proto::Manifest& manifest = setup.next.emplace(read_manifest_alone(*next));
    setup.original = manifest.config();
    *setup.job.mutable_model() = manifest.model();
    return;
  }
  const proto::Job stored = read_stored_job(run).job;
  if (!stored.has_model())
    throw InputError("{} has no checkpoint or config.yaml that tells how its steps were taken",
                     run.root().string());
  setup.original = stored.config();
  *setup.job.mutable_model() = stored.model();
}

void find_weights(std::optional<fs::path> before, ReplaySetup& setup) {
  const proto::Config& config = setup.original;
  if (!before && config.run().has_branch_from()) {
    // A run's folder stands for the checkpoint that was its newest then.
    const fs::path named = config.run().branch_from();
    const bool is_known = setup.next && !fs::exists(manifest_path(named));
    before = is_known ? RunFolder(named).checkpoint(setup.next->origin().branch().step()) : named;
  }
  if (!before) {
    if (config.model().has_from()) setup.job.set_weights_from(open_model(config.model().from())->folder());
    return;
  }
  std::optional<PinnedCheckpoint> pin = PinnedCheckpoint::at(*before);
  if (!pin) throw InputError("{}, which that step goes on from, is gone", before->string());
  setup.pin = std::make_shared<PinnedCheckpoint>(std::move(*pin));
  setup.job.set_resume_from(setup.pin->folder());
  setup.resumed = read_manifest(setup.pin->folder());
}

void describe_data(const proto::DataCursor& cursor, proto::Job& job) {
  *job.mutable_config()->mutable_data() = cursor.config().data();
  job.mutable_config()->mutable_train()->MergeFrom(cursor.config().train());
  *job.mutable_start() = cursor.start();
  *job.mutable_tokenizer() = cursor.tokenizer();
  *job.mutable_prepared() = cursor.prepared();
  job.set_train_tokens(cursor.train_tokens());
  job.set_tokenizer_path(cursor.tokenizer_path());
  if (cursor.has_train_fingerprint()) job.set_train_fingerprint(cursor.train_fingerprint());
  if (cursor.has_end_of_document()) job.set_end_of_document(cursor.end_of_document());
  if (cursor.has_chat_template()) *job.mutable_chat_template() = cursor.chat_template();
}

}  // namespace

std::vector<std::string> replay_keys() {
  return {"parallel.*", "train.device",    "train.dtype",     "train.threads",
          "data.train", "data.validation", "run.hang_timeout"};
}

ReplaySetup set_up_replay(const RunFolder& run, int step, const proto::Config& overrides) {
  std::optional<fs::path> before;
  std::optional<fs::path> next;
  for (const fs::path& checkpoint : run.committed_checkpoints()) {
    if (step_in_name(checkpoint) < step) {
      before = checkpoint;
    } else if (!next) {
      next = checkpoint;
    }
  }
  ReplaySetup setup;
  find_settings(run, next, setup);
  find_weights(before, setup);
  const proto::Progress& progress = setup.resumed.progress();
  if (progress.step() >= step)
    throw InputError("{} branched off after step {}; replay the run that it came from", run.root().string(),
                     progress.step());

  proto::Job& job = setup.job;
  proto::Config& config = *job.mutable_config() = setup.original;
  *config.mutable_parallel() = overrides.parallel();
  setup.pins_layout = overrides.parallel().ByteSizeLong() > 0;
  config.mutable_train()->MergeFrom(overrides.train());
  config.mutable_run()->MergeFrom(overrides.run());
  config.clear_log();
  config.mutable_checkpoint()->set_background(false);
  describe_data(open_step_data(run, progress.step() + 1, overrides.data()).cursor, job);
  job.mutable_start()->set_tokens(progress.tokens());
  job.mutable_start()->set_skipped_steps(progress.skipped_steps());
  job.set_last_step(step);
  return setup;
}

void plan_replay(ReplaySetup& setup, const proto::Cluster& cluster) {
  proto::Job& job = setup.job;
  const proto::Config& original = setup.original;
  const bool keeps_layout =
      !setup.pins_layout && Layout::of(original.parallel()).mesh.size() == cluster.ranks_size();
  if (keeps_layout) *job.mutable_config()->mutable_parallel() = original.parallel();
  const bool is_same_device = job.config().train().device() == original.train().device();
  if (keeps_layout && !is_same_device) job.mutable_config()->mutable_parallel()->clear_transport();
  BackendChoice backend = choose_backend(job.config(), cluster);
  setup.device = backend.explanation;
  proto::Config& config = *job.mutable_config() = std::move(backend.config);
  proto::fill_defaults(*config.mutable_parallel());
  *job.mutable_plan() = keeps_layout && setup.next ? plan_resume(job, *setup.next, cluster)
                                                   : make_plan(config, job.model(), cluster);

  if (config.train().device() != original.train().device() ||
      config.train().dtype() != original.train().dtype()) {
    setup.notes.emplace_back("the run had another device or dtype, so the bits will differ");
  } else if (!config.train().exact()) {
    setup.notes.emplace_back(
        "the run did not have train.exact, so only its own layout and threads can repeat its bits");
  }
}

}  // namespace kerf
