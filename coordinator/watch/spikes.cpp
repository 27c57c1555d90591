#include "coordinator/watch/spikes.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/median.h"

namespace kerf {
namespace {

constexpr size_t kRecentLosses = 50;
constexpr size_t kFewestLosses = 10;
// A spike is beyond both: the batches' own noise, which 9 median deviations put at about 6 standard ones; and
// a share of the loss, since large batches have next to no noise.
constexpr double kDeviations = 9;
constexpr double kLeastRise = 0.05;

}  // namespace

std::optional<double> SpikeFinder::add(double loss) {
  if (!std::isfinite(loss)) return std::nullopt;
  std::vector<double> values(recent_.begin(), recent_.end());
  recent_.push_back(loss);
  if (recent_.size() > kRecentLosses) recent_.pop_front();
  if (values.size() < kFewestLosses) return std::nullopt;
  const double median = median_of(values);
  if (loss <= median * (1 + kLeastRise)) return std::nullopt;
  for (double& value : values) value = std::abs(value - median);
  return loss > median + kDeviations * median_of(values) ? std::optional(median) : std::nullopt;
}

}  // namespace kerf
