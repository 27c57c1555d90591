#include "coordinator/watch/step_lines.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "checkpoint/save_steps.h"
#include "core/units.h"

namespace kerf {
namespace {

std::string describe_diagnostics(const proto::StepReport& row) {
  const auto largest = [&](double (proto::LayerReport::*figure)() const, bool of_layers_only) {
    const int ends = of_layers_only ? 1 : 0;
    const proto::LayerReport& part =
        *std::ranges::max_element(row.layers().begin() + ends, row.layers().end() - ends, {}, figure);
    return fmt::format("{:.3g} ({})", (part.*figure)(), part.name());
  };
  return fmt::format("inside  log Z {:.3f}; largest attention logit {}, gradient {}, update {}", row.log_z(),
                     largest(&proto::LayerReport::max_attention_logit, true),
                     largest(&proto::LayerReport::grad_norm, false),
                     largest(&proto::LayerReport::update_norm, false));
}

}  // namespace

// From the means so far, of which a step's has the saves in it. Until there has been an evaluation, the plan
// says how many steps one is worth.
std::string StepLines::time_left() const {
  const proto::TrainConfig& train = job_.config().train();
  const double step = (seconds() - eval_seconds_) / (static_cast<double>(samples_) / train.batch());
  const double evaluation = evaluations_ > 0 ? eval_seconds_ / evaluations_
                                             : step * job_.plan().eval_seconds() / job_.plan().step_seconds();
  const Range left{latest_.step() + 1, job_.last_step() + 1};
  return format_duration(step * static_cast<double>(samples_left_) / train.batch() +
                         evaluation * static_cast<double>(evaluations_in(train, left)));
}

std::string StepLines::step_line() const {
  const proto::StepReport& row = latest_;
  const std::string steps = std::to_string(job_.config().train().steps());
  return fmt::format(
      "step {:>{}}/{}  loss {:7.4f}  lr {:.2e}  grad norm {:7.3f}  {:>5} tokens/s  {}{:>8}  {:>6} left",
      row.step(), steps.size(), steps, row.loss(), row.lr(), row.grad_norm(),
      format_count(std::llround(row.tokens_per_second())),
      row.has_peak_share() ? fmt::format("{:3.0f}% MFU  ", 100 * row.peak_share()) : "",
      format_bytes(row.peak_bytes()), time_left());
}

Lines StepLines::add(const proto::StepReport& row, std::optional<double> usual_loss, double eval_seconds) {
  const bool was_in_spike = latest_.spike();
  if (!latest_.has_step()) first_loss_ = row.loss();
  latest_ = row;
  const int batch = batch_at(job_.config().train(), row.step());
  samples_ += batch;
  samples_left_ -= batch;
  step_seconds_ += row.step_seconds();
  eval_seconds_ += eval_seconds;
  evaluations_ += row.has_val_loss() ? 1 : 0;
  seconds_at_peak_ += row.peak_share() * row.step_seconds();

  Lines lines;
  if (row.step() % job_.config().log().every() == 0 || steps_taken() == 1 || row.step() == job_.last_step())
    lines.push_back(step_line());
  if (!row.layers().empty()) lines.push_back(describe_diagnostics(row));
  append(lines, routers_.add(row));
  if (row.skipped()) {
    ++skipped_;
    lines.push_back(
        fmt::format("skipped step {} made no update, as its gradient is not finite{}", row.step(),
                    job_.config().train().exact() ? ", or a sum is beyond the range of train.exact" : ""));
  }
  if (usual_loss && !was_in_spike) {
    ++spikes_;
    lines.push_back(fmt::format(
        "spike   the loss of step {} is {:.4f}, against {:.4f} lately; `kerf samples` shows its data",
        row.step(), row.loss(), *usual_loss));
  }
  if (row.has_val_loss()) {
    latest_validated_ = row;
    if (!best_validated_ || row.val_loss() < best_validated_->val_loss()) best_validated_ = row;
    lines.push_back(fmt::format("eval    validation loss {:.4f} after step {}", row.val_loss(), row.step()));
  }
  return lines;
}

Log::Bar StepLines::bar() const {
  const double share = static_cast<double>(latest_.step()) / job_.last_step();
  return {share, fmt::format("{}%, {} gone, {} left", static_cast<int>(100 * share),
                             format_duration(seconds()), time_left())};
}

Lines StepLines::summary(int64_t peak_bytes) const {
  const int64_t tokens = samples_ * job_.config().data().seq_len();
  Row speed{counted(steps_taken(), "step"),
            fmt::format("{} tokens at {} a second", format_count(tokens),
                        format_count(std::llround(static_cast<double>(tokens) / step_seconds_)))};
  if (latest_.has_peak_share())
    speed.push_back(fmt::format("{:.0f}% MFU", 100 * seconds_at_peak_ / step_seconds_));
  speed.push_back(fmt::format("at most {} a rank", format_bytes(peak_bytes)));

  if (evaluations_ > 0) {
    speed.push_back(fmt::format(
        "and {} in {}, which leaves {} tokens a second", counted(evaluations_, "evaluation"),
        format_seconds(eval_seconds_),
        format_count(std::llround(static_cast<double>(tokens) / (step_seconds_ + eval_seconds_)))));
  }

  Row learning{fmt::format("loss from {:.4f} to {:.4f}", first_loss_, latest_.loss())};
  if (latest_validated_ && best_validated_) {
    learning.push_back(fmt::format("validation {:.4f}", latest_validated_->val_loss()));
    if (best_validated_->step() != latest_validated_->step())
      learning.back() +=
          fmt::format(" ({:.4f} at step {})", best_validated_->val_loss(), best_validated_->step());
  }
  if (spikes_ > 0) learning.push_back(counted(spikes_, "spike"));
  if (routers_.collapsed() > 0) learning.push_back(counted(routers_.collapsed(), "collapsed router"));
  if (skipped_ > 0) learning.push_back(counted(skipped_, "step") + " without an update");
  return {fmt::format("summary {}", fmt::join(speed, ", ")),
          fmt::format("summary {}", fmt::join(learning, ", "))};
}

}  // namespace kerf
