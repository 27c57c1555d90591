#include "coordinator/loss_history.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/median.h"

namespace kerf {
namespace {

constexpr size_t kLevelWindow = 11;
constexpr size_t kNoiseWindow = 20;
// A rise is beyond both a share of the loss, and so many times the median change from step to step. That
// measure of noise is hardly moved by a trend.
constexpr double kRiseShare = 0.05;
constexpr double kLevelNoises = 2.5;
constexpr double kSpikeNoises = 7;

}  // namespace

void LossHistory::add(int step, double loss) {
  constexpr double kRuined = 1e30;
  if (!std::isfinite(loss)) loss = kRuined;
  const std::lock_guard lock(mutex_);
  recent_.push_back(loss);
  if (recent_.size() > kNoiseWindow) recent_.pop_front();
  std::vector<double> values(recent_.end() - std::min<ptrdiff_t>(std::ssize(recent_), kLevelWindow),
                             recent_.end());
  const double median = median_of(values, Middle::lower);
  std::vector<double> changes(std::max<size_t>(1, recent_.size() - 1));
  for (size_t i = 1; i < recent_.size(); ++i) changes[i - 1] = std::abs(recent_[i] - recent_[i - 1]);
  const double noise = median_of(changes, Middle::lower);
  const bool is_spike = loss > median + std::max(kRiseShare * median, kSpikeNoises * noise);
  levels_.push_back({step, static_cast<float>(loss), static_cast<float>(is_spike ? loss : median),
                     static_cast<float>(std::max(kRiseShare * median, kLevelNoises * noise)), is_spike});
}

void LossHistory::mark_new_data(int step) {
  const std::lock_guard lock(mutex_);
  starts_.insert(step + static_cast<int>(kLevelWindow));
}

// A level lags behind a jump, so the steps on both sides count too, with room for their greater noise.
bool LossHistory::has_risen(std::vector<Level>::const_iterator level, const Level& lowest) const {
  if (level == levels_.end()) return true;
  if (level->step > lowest.step && level->loss > lowest.loss + lowest.margin) return true;
  const auto first = level - std::min<ptrdiff_t>(level - levels_.begin(), 2);
  const auto last = level + std::min<ptrdiff_t>(levels_.end() - level, 3);
  std::vector<double> around(last - first);
  std::transform(first, last, around.begin(), [](const Level& near) { return near.own_loss; });
  return median_of(around, Middle::lower) > lowest.loss + 1.5 * lowest.margin;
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
      const bool is_before = *step + static_cast<int>(kLevelWindow / 2) <= lowest->step;
      if (!is_before && has_risen(from(*step), *lowest)) continue;
      kept.insert(*step);
      // A step's loss is from before its update, so only the next can tell whether that ruined the weights.
      const auto next = from(*step + 1);
      if (next == levels_.end() || !next->is_spike || step == steps.rbegin()) break;
    }
  }
  return kept;
}

}  // namespace kerf
