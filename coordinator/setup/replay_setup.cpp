#include "coordinator/setup/replay_setup.h"

#include <fmt/format.h>

#include "checkpoint/manifest.h"
#include "checkpoint/stored_model.h"
#include "coordinator/planner/planner.h"
#include "coordinator/report/stored_job.h"
#include "coordinator/resume/origin.h"
#include "coordinator/resume/step_data.h"
#include "coordinator/setup/backend_choice.h"
#include "core/units.h"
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

// A run's folder stands for the checkpoint that was its newest then, and that run may have gone on.
fs::path as_it_was(const fs::path& named, int step) {
  return step_in_name(named) || fs::exists(manifest_path(named)) ? named : RunFolder(named).checkpoint(step);
}

// Only a checkpoint knows what they were.
void find_loaded_weights(ReplaySetup& setup) {
  const proto::ModelConfig& keys = setup.original.model();
  const proto::Origin origin = setup.next ? setup.next->origin() : proto::Origin();
  const fs::path path =
      origin.model().has_step() ? as_it_was(keys.from(), origin.model().step()) : fs::path(keys.from());
  const std::unique_ptr<StoredModel> model = open_model(path);
  setup.job.set_weights_from(model->folder());
  if (!origin.model().has_weights()) {
    setup.notes.push_back(
        fmt::format("{} must still have the weights that the run began with", path.string()));
  } else if (describe_ancestor(*model, path).weights() != origin.model().weights()) {
    throw InputError("{} no longer has the weights that the run began with", path.string());
  }
  if (origin.has_adapter() && describe_adapter(keys.lora().from()).weights() != origin.adapter().weights())
    throw InputError("{} no longer has the adapter that the run began with", keys.lora().from());
}

void find_weights(std::optional<fs::path> before, int first_step, ReplaySetup& setup) {
  const proto::Config& config = setup.original;
  if (!before && config.run().has_branch_from())
    before = as_it_was(config.run().branch_from(), first_step - 1);
  if (!before) {
    if (config.model().has_from()) find_loaded_weights(setup);
    return;
  }
  std::optional<PinnedCheckpoint> pin = PinnedCheckpoint::at(*before);
  if (!pin) throw InputError("{}, which that step goes on from, is not there", before->string());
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
  return {"parallel.*",    "train.device", "train.dtype",     "train.exact",     "train.instruction_set",
          "train.threads", "data.train",   "data.validation", "run.hang_timeout"};
}

ReplaySetup set_up_replay(const RunFolder& run, int first_step, int step, const proto::Config& overrides) {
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
  find_weights(before, first_step, setup);
  const proto::Progress& progress = setup.resumed.progress();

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
  const int ranks = Layout::of(original.parallel()).mesh.size();
  const bool keeps_layout = !setup.pins_layout && ranks == cluster.ranks_size();
  if (keeps_layout) *job.mutable_config()->mutable_parallel() = original.parallel();
  const bool is_same_device = job.config().train().device() == original.train().device();
  if (keeps_layout && !is_same_device) job.mutable_config()->mutable_parallel()->clear_transport();
  BackendChoice backend = choose_backend(job.config(), cluster);
  setup.device = backend.explanation;
  proto::Config& config = *job.mutable_config() = std::move(backend.config);
  if (const auto note = choose_instruction_set(config, cluster, original)) setup.notes.push_back(*note);
  proto::fill_defaults(*config.mutable_parallel());
  *job.mutable_plan() = keeps_layout && setup.next ? plan_resume(job, *setup.next, cluster)
                                                   : make_plan(config, job.model(), cluster);

  const proto::TrainConfig& now = config.train();
  const proto::TrainConfig& then = original.train();
  if (now.device() != then.device() || now.dtype() != then.dtype() || now.exact() != then.exact()) {
    setup.notes.push_back(fmt::format(
        "the run had another train.{}, so the bits will differ",
        now.device() != then.device() ? "device" : (now.dtype() != then.dtype() ? "dtype" : "exact")));
  } else if (!now.exact() && !keeps_layout) {
    setup.notes.push_back(fmt::format(
        "the run did not have train.exact, so only its own layout repeats its bits; for that, replay on {}",
        counted(ranks, "rank")));
  }
}

}  // namespace kerf
