#include "coordinator/loss_history.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/median.h"

namespace kerf {
namespace {

constexpr size_t kLevelWindow = 20;
// A rise is beyond both a share of the loss, and so many median deviations.
constexpr double kRiseShare = 0.05;
constexpr double kLevelDeviations = 3;
constexpr double kSpikeDeviations = 9;

}  // namespace

void LossHistory::add(int step, double loss) {
  constexpr double kRuined = 1e30;
  if (!std::isfinite(loss)) loss = kRuined;
  const std::lock_guard lock(mutex_);
  recent_.push_back(loss);
  if (recent_.size() > kLevelWindow) recent_.pop_front();
  std::vector<double> values(recent_.begin(), recent_.end());
  const double median = median_of(values, Middle::lower);
  for (double& value : values) value = std::abs(value - median);
  const double deviation = median_of(values, Middle::lower);
  const bool is_spike = loss > median + std::max(kRiseShare * median, kSpikeDeviations * deviation);
  levels_.push_back({step, static_cast<float>(is_spike ? loss : median),
                     static_cast<float>(std::max(kRiseShare * median, kLevelDeviations * deviation)),
                     is_spike});
}

void LossHistory::mark_new_data(int step) {
  const std::lock_guard lock(mutex_);
  starts_.insert(step + static_cast<int>(kLevelWindow));
}

std::set<int> LossHistory::last_before_rise(const std::vector<int>& steps) const {
  const std::lock_guard lock(mutex_);
  const auto from = [&](int step) { return std::ranges::lower_bound(levels_, step, {}, &Level::step); };
  std::set<int> kept;
  for (const int start : starts_) {
    const auto lowest = std::ranges::min_element(from(start), levels_.end(), {}, &Level::loss);
    if (lowest == levels_.end()) continue;
    for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
      // If none was saved at the lowest, the one before that is the nearest.
      const auto level = from(*step);
      const bool is_before = *step <= lowest->step;
      if (!is_before && (level == levels_.end() || level->loss > lowest->loss + lowest->margin)) continue;
      kept.insert(*step);
      // A step's loss is from before its update, so only the next can tell whether that ruined the weights.
      const auto next = from(*step + 1);
      if (next == levels_.end() || !next->is_spike || step == steps.rbegin()) break;
    }
  }
  return kept;
}

}  // namespace kerf
