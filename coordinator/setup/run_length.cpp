#include "coordinator/setup/run_length.h"

#include <cmath>

#include "coordinator/config/optimizer_keys.h"
#include "coordinator/resume/data_cursors.h"
#include "coordinator/setup/evaluations.h"
#include "core/units.h"
#include "data/samples.h"
#include "model/learning_rate.h"
#include "proto/fields.h"

namespace kerf {
namespace {

std::string length_as_written(const proto::TrainConfig& asked) {
  if (asked.has_tokens()) return "train.tokens=" + format_count(asked.tokens());
  return fmt::format("train.epochs={}", asked.epochs());
}

}  // namespace

const char* length_key(const proto::TrainConfig& asked) {
  if (asked.has_tokens()) return "train.tokens";
  return asked.has_epochs() ? "train.epochs" : "train.steps";
}

void check_length_keys(const proto::Config& asked) {
  const proto::TrainConfig& train = asked.train();
  if (train.has_first_batch() != train.has_ramp_steps())
    throw InputError("a ramp of the batch size needs both train.first_batch and train.ramp_steps");
  if (train.first_batch() > train.batch())
    throw InputError("train.first_batch={} is more than train.batch={}", train.first_batch(), train.batch());
  if (train.has_epochs() && weights_of(asked.data().train()).size() > 1) {
    throw InputError(
        "train.epochs={} has no meaning for weighted sources, each of which goes through its epochs "
        "at its own pace; give train.tokens",
        train.epochs());
  }
}

// Tokens count what was trained on. Epochs go by the place in the data, so they start again with new data.
int count_steps(const proto::TrainConfig& asked, const proto::Job& job) {
  const int64_t seq_len = job.config().data().seq_len();
  const proto::TrainConfig& train = job.config().train();
  proto::Progress progress = job.start();
  auto left =
      static_cast<double>(ceil_div(std::max<int64_t>(0, asked.tokens() - progress.tokens()), seq_len));
  if (asked.has_epochs()) {
    const int64_t an_epoch = samples_among(job.train_tokens(), seq_len);
    const Blend one_source(weights_of(job.config().data().train()));
    const int64_t read = consumed_before(progress.samples(), one_source, progress.blend_start()).front();
    left =
        std::max(1.0, std::round(asked.epochs() * static_cast<double>(an_epoch))) - static_cast<double>(read);
  }
  const auto is_plain_from_here = [&] {
    const auto lies_ahead = [&](const proto::SkippedSamples& skipped) {
      return skipped.end() > progress.samples();
    };
    return progress.step() >= train.ramp_steps() &&
           std::ranges::none_of(progress.skipped_samples(), lies_ahead);
  };
  for (; left > 0 && !is_plain_from_here(); progress.set_step(progress.step() + 1)) {
    const Range samples = next_samples(progress, train);
    left -= static_cast<double>(asked.has_epochs() ? samples.end - progress.samples() : samples.size());
    progress.set_samples(samples.end);
  }
  const double steps = progress.step() + std::ceil(std::max(0.0, left) / train.batch());
  if (steps <= kMostSteps) return static_cast<int>(steps);
  throw InputError("{} takes {:.3g} steps of {} x {} tokens, and the limit is {}; raise train.batch",
                   length_as_written(asked), steps, train.batch(), seq_len, kMostSteps);
}

void set_length(int steps, const proto::Config& asked, const proto::Manifest* resumed, proto::Job& job) {
  proto::Config& config = *job.mutable_config();
  config.mutable_train()->set_steps(steps);
  *config.mutable_optimizer() = asked.optimizer();
  proto::fill_defaults(*config.mutable_optimizer());
  fill_optimizer_keys(config);
  job.set_last_step(config.run().has_stop_after() ? std::min(steps, config.run().stop_after()) : steps);
  choose_eval_samples(job, resumed);
}

std::vector<std::string> notes_on_length(const proto::TrainConfig& asked, const proto::Job& job) {
  const proto::TrainConfig& train = job.config().train();
  const proto::OptimizerConfig& optimizer = job.config().optimizer();
  std::vector<std::string> notes;
  if (asked.has_epochs() && !job.has_train_tokens()) {
    notes.push_back(fmt::format(
        "the data's tokens are not counted until it is prepared, so this plan is for {}, and not for {}",
        counted(train.steps(), "step"), length_as_written(asked)));
    return notes;
  }
  if (asked.has_tokens() || asked.has_epochs())
    notes.push_back(fmt::format("{} {} step {}", length_as_written(asked),
                                train.steps() > job.start().step() ? "ends with" : "was reached by",
                                train.steps()));
  if (optimizer.warmup_steps() > train.steps() && optimizer.lr() > 0) {
    notes.push_back(fmt::format(
        "the run ends at step {}, inside its warm-up of {}, so the learning rate only reaches {:.3g}; lower "
        "optimizer.warmup_steps, or give optimizer.warmup_ratio",
        train.steps(), counted(optimizer.warmup_steps(), "step"),
        learning_rate(optimizer, train.steps(), train.steps())));
  }
  if (const int last = batch_at(train, train.steps()); last < train.batch())
    notes.push_back(fmt::format("the run ends at step {}, inside its ramp, so the batch only reaches {}",
                                train.steps(), last));
  return notes;
}

}  // namespace kerf
