#include "coordinator/watch/prediction_check.h"

#include <fmt/core.h>

#include <algorithm>

#include "checkpoint/save_steps.h"
#include "core/median.h"
#include "core/units.h"
#include "model/stage.h"
#include "proto/account.h"

namespace kerf {
namespace {

constexpr size_t kStepsChecked = 6;  // with the one that warms up

// A snapshot takes its memory up to 20 steps before the first save.
bool may_have_snapshot(const proto::Job& job, int step) {
  return is_save_due_in(job.config().checkpoint(), {job.start().step() + 1, step + 21});
}

std::string error_of(double predicted, double measured) {
  return fmt::format("{:+.0f}%", 100 * (predicted / measured - 1));
}

}  // namespace

std::optional<std::string> PredictionCheck::add(const proto::Job& job, const proto::StepReport& step) {
  // The prediction is for the whole batch.
  if (seconds_.size() == kStepsChecked || step.step() <= job.config().train().ramp_steps())
    return std::nullopt;
  seconds_.push_back(step.step_seconds());
  accounts_.push_back(step.seconds());
  if (seconds_.size() < kStepsChecked && step.step() < job.last_step()) return std::nullopt;

  const proto::Plan& plan = job.plan();
  const bool has_warmed_up = seconds_.size() > 1;
  const double measured = median_of({seconds_.begin() + (has_warmed_up ? 1 : 0), seconds_.end()});
  std::string line =
      fmt::format("check   a step: predicted {}{}, measured {}{} ({})", format_seconds(plan.step_seconds()),
                  plan.measured() ? "" : " from nominal throughput and bandwidth", format_seconds(measured),
                  has_warmed_up ? "" : " while warming up", error_of(plan.step_seconds(), measured));
  if (step.peak_bytes() > 0) {
    int64_t without_snapshot = 0;
    for (const proto::PipelineRank& rank : plan.pipeline_ranks())
      without_snapshot = std::max(
          without_snapshot, rank.total_bytes() - (is_on_gpus(job.config()) ? 0 : rank.snapshot_bytes()));
    const bool is_early = without_snapshot < plan.peak_bytes() && !may_have_snapshot(job, step.step());
    const int64_t predicted = is_early ? without_snapshot : plan.peak_bytes();
    line += fmt::format("; peak memory{}: predicted {}, measured {} ({})", is_early ? " before a save" : "",
                        format_bytes(predicted), format_bytes(step.peak_bytes()),
                        error_of(static_cast<double>(predicted), static_cast<double>(step.peak_bytes())));
  }
  return line;
}

proto::Account PredictionCheck::typical_step() const {
  std::vector<proto::Account> warm(accounts_.begin() + (accounts_.size() > 1 ? 1 : 0), accounts_.end());
  std::ranges::sort(warm, {}, proto::whole_step);
  return warm.at(warm.size() / 2);
}

}  // namespace kerf
