#include "coordinator/setup/evaluations.h"

#include "checkpoint/save_steps.h"
#include "core/units.h"
#include "data/samples.h"

namespace kerf {
namespace {

bool has_validation(const proto::Config& config) {
  return !config.data().validation().empty() || config.data().validation_split() > 0;
}

int64_t all_evaluations(const proto::TrainConfig& train) {
  return evaluations_in(train, {1, int64_t{train.steps()} + 1});
}

}  // namespace

void choose_eval_samples(proto::Job& job, const proto::Manifest* stored) {
  // At a third of the cost, they take a thirteenth of the run. That leaves room for slower passes.
  constexpr int64_t kTrainedPerEvaluated = 4;
  const proto::TrainConfig& train = job.config().train();
  if (train.has_eval_samples()) return job.set_eval_samples(train.eval_samples());
  const int64_t trained = samples_in(train);
  const int64_t affordable = std::max<int64_t>(1, trained / all_evaluations(train) / kTrainedPerEvaluated);
  const bool is_as_before = stored != nullptr && stored->has_eval_samples() &&
                            has_validation(stored->config()) &&
                            stored->config().train().eval_every() == train.eval_every() &&
                            stored->config().train().batch() == train.batch();
  job.set_eval_samples(is_as_before ? stored->eval_samples() : affordable);
}

void count_validation_samples(proto::Job& job) try {
  if (!has_validation(job.config())) return;
  proto::DataConfig data = job.config().data();
  if (!data.validation().empty()) data.clear_train();
  const OpenText no_text = [](const RawText&) -> std::string { throw InputError("raw text is not read"); };
  const Mixture validation = open_dataset(data, no_text, job.tokenizer().start()).validation;
  job.set_validation_samples(Samples(validation, validation_rules(job)).count());
} catch (const InputError&) {
  job.clear_validation_samples();
}

void plan_evaluations(proto::Job& job) {
  const proto::TrainConfig& train = job.config().train();
  if (!has_validation(job.config()) || eval_samples_of(job) == 0) return;
  proto::Plan& plan = *job.mutable_plan();
  plan.set_eval_seconds(plan.step_seconds() * kForwardShare * static_cast<double>(eval_samples_of(job)) /
                        train.batch());
  plan.set_train_seconds(plan.train_seconds() +
                         static_cast<double>(all_evaluations(train)) * plan.eval_seconds());
}

std::optional<std::string> describe_evaluations(const proto::Job& job) {
  if (!job.plan().has_eval_seconds()) return std::nullopt;
  const proto::TrainConfig& train = job.config().train();
  const int64_t samples = eval_samples_of(job);
  std::string which = "at most " + counted(samples, "sample");
  if (job.has_validation_samples()) {
    const std::string all = counted(job.validation_samples(), "sample");
    which = samples == job.validation_samples()
                ? "all " + all
                : fmt::format("{} {} of {} (train.eval_samples=0 takes all)",
                              is_eval_subset_drawn(job) ? "a fixed subset of" : "the first", samples, all);
  }
  const double share =
      static_cast<double>(all_evaluations(train)) * job.plan().eval_seconds() / job.plan().train_seconds();
  return fmt::format(
      "evals   {}, on {}: about {} each, and {:.0f}% of the run",
      train.eval_every() > 0 ? "every " + counted(train.eval_every(), "step") : "after the last step", which,
      format_seconds(job.plan().eval_seconds()), 100 * share);
}

}  // namespace kerf
