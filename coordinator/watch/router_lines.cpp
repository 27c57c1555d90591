#include "coordinator/watch/router_lines.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "core/units.h"

namespace kerf {
namespace {

constexpr int kStepsBetweenLoads = 100;
// New routers often send everything one way for a few steps.
constexpr int kLastingSteps = 25;

std::string describe_loads(const proto::StepReport& row) {
  Row layers;
  for (const proto::RouterReport& router : row.routers())
    layers.push_back(fmt::format("{:.1f}{}", router.load(),
                                 router.unused() > 0 ? fmt::format("({})", router.unused()) : ""));
  return fmt::format("experts {} unused in step {}; the busiest's load by layer{}: {}", row.unused_experts(),
                     row.step(), row.unused_experts() > 0 ? " (and the unused)" : "", fmt::join(layers, " "));
}

std::string name_layers(const std::vector<int>& layers) {
  return fmt::format("layer{} {}", layers.size() > 1 ? "s" : "", fmt::join(layers, ", "));
}

}  // namespace

int RouterLines::collapsed() const {
  return static_cast<int>(std::ranges::count(streaks_ | std::views::values, true, &Streak::is_collapsed));
}

Lines RouterLines::add(const proto::StepReport& row) {
  if (row.routers().empty()) return {};
  std::vector<int> collapsed;
  std::vector<int> recovered;
  for (const proto::RouterReport& router : row.routers()) {
    Streak& streak = streaks_[router.layer()];
    streak.against = router.collapsed() == streak.is_collapsed ? 0 : streak.against + 1;
    if (streak.against < kLastingSteps) continue;
    streak = {router.collapsed()};
    (router.collapsed() ? collapsed : recovered).push_back(router.layer());
  }
  Lines lines;
  if (row.step() % kStepsBetweenLoads == 0 || row.step() == job_.start().step() + 1 ||
      row.step() == job_.last_step() || !collapsed.empty())
    lines.push_back(describe_loads(row));
  if (!collapsed.empty()) {
    lines.push_back(fmt::format(
        "router  collapsed in {}: a few experts have had nearly all tokens for {} steps; if it stays so, "
        "raise train.{}",
        name_layers(collapsed), kLastingSteps, job_.model().choice_bias() ? "balance_rate" : "balance_loss"));
  }
  if (!recovered.empty()) lines.push_back("router  recovered in " + name_layers(recovered));
  return lines;
}

}  // namespace kerf
