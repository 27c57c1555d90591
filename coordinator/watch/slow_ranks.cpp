#include "coordinator/watch/slow_ranks.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "coordinator/planner/estimator.h"
#include "coordinator/planner/muon_costs.h"
#include "model/partition.h"
#include "model/slices.h"
#include "model/stage.h"
#include "model/state/muon_rounds.h"
#include "proto/account.h"

namespace kerf {
namespace {

// A verdict takes this many reports, steps and seconds at least, and this share of the steps must bear it
// out.
constexpr int kWindowReports = 3;
constexpr int kWindowSteps = 20;
constexpr double kWindowSeconds = 10;
constexpr double kSteadyShare = 0.8;
constexpr double kLeastCostOfStep = 0.1;  // below which a slow rank hardly holds up the others
constexpr double kNewsworthyChange = 1.5;
constexpr size_t kMostLinesAWindow = 8;

double margin_for(bool by_plan, bool on_gpus) {
  if (by_plan) return 2;  // the plan's shares are estimates
  return on_gpus ? 1.25 : 1.5;
}

// By rank, each with its own share of Muon's matrices.
std::vector<double> planned_rank_seconds(const proto::Job& job, const proto::Cluster& cluster) {
  Estimator estimator(job.config(), job.model(), cluster, Purpose::train);
  const Trial trial = estimator.trial_of(Layout::of(job.plan()));
  const Partition partition = Partition::of(job.plan());
  const double micro_batches = trial.shape.micro_batches - 1 + trial.last_share;
  std::vector<double> by_rank;
  for (int stage = 0; stage < partition.mesh.pipeline; ++stage) {
    double seconds = 0;
    double update_bytes = 0;
    for (const Range units : partition.chunks_of(stage)) {
      seconds += micro_batches * trial.units.sum(units).computing.total();
      update_bytes += static_cast<double>(trial.units.sum(units).state.update);
    }
    seconds += trial.speeds.seconds_to_update(update_bytes);
    const std::vector<double> muon = muon_time(trial, partition.stages, stage).by_place;
    for (int index = 0; index < partition.mesh.stride(Axis::pipeline); ++index) {
      const size_t place =
          muon_place(partition, partition.mesh.coordinate_of(static_cast<int>(by_rank.size())));
      by_rank.push_back(seconds + (place < muon.size() ? muon[place] : 0));
    }
  }
  return by_rank;
}

}  // namespace

SlowRanks::SlowRanks(const proto::Job& job, const proto::Cluster& cluster)
    : by_plan_(mesh_of(job.plan()).stride(Axis::pipeline) == 1),
      margin_(margin_for(by_plan_, is_on_gpus(job.config()))) {
  const Mesh mesh = Partition::of(job.plan()).mesh;
  if (mesh.size() == 1) return;
  const std::vector<double> planned = by_plan_ || uses_muon(job.config())
                                          ? planned_rank_seconds(job, cluster)
                                          : std::vector<double>(mesh.size(), 1);
  for (int rank = 0; rank < mesh.size(); ++rank) {
    const Coordinate at = mesh.coordinate_of(rank);
    const Slices slices = slices_of(job.model(), {at.tensor_rank, mesh.tensor, job.config().train().exact()});
    const auto size = [](Range part) { return static_cast<double>(std::max<int64_t>(1, part.size())); };
    const int threads = is_on_gpus(job.config()) ? 1 : job.plan().threads(rank);
    // What a rank computes depends on how many tokens choose its experts.
    peers_[{by_plan_ ? 0 : at.stage, mesh.place_on(Axis::expert, at)}].push_back(rank);
    ranks_.push_back({cluster.ranks(rank).host(),
                      by_plan_ ? planned[rank] : 1,
                      size(share(job.config().train().batch(), mesh.data, at.replica)) / threads,
                      {size(slices.heads), size(slices.kv_heads), size(slices.*shown_ffn(job.model())),
                       size(slices.vocab), by_plan_ ? 1 : planned[rank]}});
  }
}

std::vector<std::string> SlowRanks::add(const proto::AccountsReport& report) {
  for (const auto& [kind, group] : peers_) compare(report, group);
  ++reports_;
  steps_ += report.steps();
  seconds_ += report.steps() * whole_step(report.ranks(0));
  if (reports_ < kWindowReports || steps_ < kWindowSteps || seconds_ < kWindowSeconds) return {};
  return close_window();
}

void SlowRanks::compare(const proto::AccountsReport& report, std::vector<int> group) {
  const auto& step = report.ranks();
  const auto pace = [&](int rank) { return step[rank].compute() / ranks_[rank].planned; };
  const auto middle = group.begin() + (std::ssize(group) - 1) / 2;
  std::ranges::nth_element(group, middle, {}, pace);
  const Rank& typical = ranks_[*middle];
  for (const int number : group) {
    Rank& rank = ranks_[number];
    // An upper bound on what more work explains. Less work is no reason to be faster, as some costs are
    // fixed.
    double explained = 1;
    for (size_t i = 0; i < rank.loads.size(); ++i)
      explained = std::max(explained, rank.loads[i] / typical.loads[i]);
    explained *= std::max(1.0, rank.samples_a_thread / typical.samples_a_thread);
    const double ratio = pace(number) / (explained * std::max(1e-12, pace(*middle)));
    const double excess = step[number].compute() - step[*middle].compute();
    if (ratio > margin_ && excess > kLeastCostOfStep * whole_step(step[number])) {
      rank.slow_steps += report.steps();
      rank.slow_ratios += report.steps() * ratio;
    }
    if (ratio < (1 + margin_) / 2) rank.normal_steps += report.steps();
  }
}

std::vector<std::string> SlowRanks::close_window() {
  std::vector<std::string> lines;
  const int steps = std::exchange(steps_, 0);
  reports_ = 0;
  seconds_ = 0;
  for (size_t number = 0; number < ranks_.size(); ++number) {
    Rank& rank = ranks_[number];
    const int slow_steps = std::exchange(rank.slow_steps, 0);
    const int normal_steps = std::exchange(rank.normal_steps, 0);
    const double ratio = std::exchange(rank.slow_ratios, 0) / std::max(1, slow_steps);
    if (lines.size() == kMostLinesAWindow) continue;  // the next window has the rest
    const bool has_changed =
        ratio > kNewsworthyChange * rank.named_ratio || kNewsworthyChange * ratio < rank.named_ratio;
    if (slow_steps >= kSteadyShare * steps && has_changed) {
      rank.named_ratio = ratio;
      lines.push_back(fmt::format(
          "slow    rank {} on {} took {:.1f} times as long to compute as {}, in {} of the last {} steps",
          number, rank.host, ratio, by_plan_ ? "its share of the plan" : "its peers", slow_steps, steps));
    } else if (normal_steps >= kSteadyShare * steps && rank.named_ratio > 0) {
      rank.named_ratio = 0;
      lines.push_back(fmt::format("note    rank {} on {} is no longer slow", number, rank.host));
    }
  }
  return lines;
}

}  // namespace kerf
