#include "coordinator/loss_history.h"

#include <gmock/gmock.h>

#include <cmath>
#include <functional>

namespace kerf::test {
namespace {

using testing::ElementsAre;

// The steps that stay of a noisy run of 1,000, which saves every tenth and keeps only the newest.
std::vector<int> kept_under(const std::function<double(int)>& loss, int new_data = 0) {
  LossHistory history;
  history.mark_new_data(new_data);
  std::vector<int> steps;
  for (int step = 1; step <= 1000; ++step) {
    history.add(step, loss(step) * (1 + 0.01 * std::sin(step * step)));
    if (step % 10 != 0) continue;
    steps.push_back(step);
    const std::set<int> before_rise = history.last_before_rise(steps);
    std::erase_if(steps, [&](int saved) { return saved != step && !before_rise.contains(saved); });
  }
  return steps;
}

TEST(LossHistory, KeepsNothingOfARunThatFallsStaysOrRecovers) {
  EXPECT_THAT(kept_under([](int step) { return 2 + 100.0 / step; }), ElementsAre(1000));
  EXPECT_THAT(kept_under([](int) { return 2; }), ElementsAre(1000));
  EXPECT_THAT(kept_under([](int step) { return step > 300 && step < 700 ? 9 : 2; }), ElementsAre(1000));
}

TEST(LossHistory, KeepsTheLastBeforeARiseHoweverItComes) {
  EXPECT_THAT(kept_under([](int step) { return step < 308 ? 2 : 9; }), ElementsAre(300, 1000));
  EXPECT_THAT(kept_under([](int step) { return step < 308 ? 2 : std::nan(""); }), ElementsAre(300, 1000));
  EXPECT_THAT(kept_under([](int step) { return step < 308 ? 2 : step * step; }), ElementsAre(300, 1000));
  EXPECT_THAT(kept_under([](int step) { return 2 + std::max(0, step - 300) / 500.0; }),
              ElementsAre(testing::AllOf(testing::Ge(300), testing::Le(360)), 1000));
}

TEST(LossHistory, SeesARiseAmidNoiseOrASteepFall) {
  const auto noisy = [](int step) { return (step < 307 ? 1.5 : 3) + 0.4 * std::sin(step * step * 3.0); };
  EXPECT_THAT(kept_under(noisy), ElementsAre(300, 1000));
  EXPECT_THAT(kept_under([](int step) { return step < 34 ? 5.5 - 0.13 * step : 2.6; }),
              ElementsAre(30, 1000));
}

TEST(LossHistory, JudgesNewDataByItselfToo) {
  EXPECT_THAT(kept_under([](int step) { return step <= 300 ? 2 : (step < 708 ? 4 : 9); }, 300),
              ElementsAre(300, 700, 1000));
}

}  // namespace
}  // namespace kerf::test
