#include "coordinator/planner/verdict.h"

#include <fmt/format.h>

#include <algorithm>

#include "coordinator/planner/step_time.h"
#include "core/units.h"

namespace kerf {
namespace {

std::string why_slower(const proto::Plan& loser, const proto::Plan& winner) {
  const double percent = 100 * (loser.step_seconds() / winner.step_seconds() - 1);
  if (percent < 0.5) return "about as fast, but with more switches or a larger micro-batch";
  const auto more = [&](double (proto::Account::*part)() const) {
    return (loser.seconds().*part)() - (winner.seconds().*part)();
  };
  const std::array causes{
      std::pair{more(&proto::Account::communication), "more communication"},
      std::pair{more(&proto::Account::bubble), "a longer bubble"},
      std::pair{more(&proto::Account::compute),
                loser.recompute() != winner.recompute() && loser.recompute() != "none" ? "recomputation"
                                                                                       : "more computing"}};
  const char* cause =
      std::ranges::max_element(causes, {}, [](const auto& entry) { return entry.first; })->second;
  if (percent >= 100) return fmt::format("{:.1f} times as slow, from {}", 1 + percent / 100, cause);
  return fmt::format("{:.0f}% slower, from {}", std::max(1.0, percent), cause);
}

}  // namespace

proto::Plan predict(Estimator& estimator, const Arrangement& arrangement) {
  const Layout& layout = arrangement.layout;
  const Trial trial = estimator.trial_of(layout);
  proto::Plan plan;
  layout.write_to(plan);
  plan.set_shard_optimizer(trial.replicas_sharing_state() > 1);
  for (const Range units : arrangement.cuts) {
    proto::Stage& stage = *plan.add_stages();
    stage.set_first_unit(static_cast<int>(units.begin));
    stage.set_units(static_cast<int>(units.size()));
  }
  for (const proto::PipelineRank& rank : arrangement.ranks) {
    *plan.add_pipeline_ranks() = rank;
    plan.set_peak_bytes(std::max(plan.peak_bytes(), rank.total_bytes()));
  }
  const MemoryLoad load = estimator.load_of(arrangement, Room::all);
  plan.set_memory_share(static_cast<double>(load.needed) / static_cast<double>(load.memory->total));
  plan.set_step_seconds(step_seconds(trial, arrangement.cuts));
  if (plan.shard_optimizer()) plan.set_overlaps_all_gather(overlaps_all_gather(trial, arrangement.cuts));
  *plan.mutable_seconds() = split_step(trial, arrangement.cuts);
  plan.set_bubble(plan.seconds().bubble() / plan.step_seconds());
  return plan;
}

void add_runners_up(Estimator& estimator, const Ranking& ranking, proto::Plan& winner) {
  const auto add = [&](proto::Plan loser, const std::string& reason) {
    loser.clear_stages();
    loser.clear_pipeline_ranks();
    loser.set_reason(reason);
    *winner.add_runners_up() = std::move(loser);
  };
  for (const Arrangement& arrangement : std::span(ranking.best).subspan(1)) {
    const proto::Plan loser = predict(estimator, arrangement);
    add(loser, why_slower(loser, winner));
  }
  if (!ranking.too_big) return;
  const proto::Plan loser = predict(estimator, *ranking.too_big);
  const double percent = 100 * (1 - loser.step_seconds() / winner.step_seconds());
  constexpr double kMostMemoryShare = 1.25;  // beyond it, no small change would make room
  if (percent >= 1 && loser.memory_share() <= kMostMemoryShare)
    add(loser,
        fmt::format("{:.0f}% faster, but needs {:.0f}% of the memory", percent, 100 * loser.memory_share()));
}

}  // namespace kerf
