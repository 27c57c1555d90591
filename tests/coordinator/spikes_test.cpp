#include "coordinator/watch/spikes.h"

#include <gmock/gmock.h>

#include <cmath>
#include <random>

namespace kerf::test {
namespace {

TEST(Spikes, StandOutOfAFallingAndNoisyLoss) {
  for (const double noise : {0.0, 0.02, 0.2}) {
    std::mt19937 random(1);
    std::normal_distribution<double> normal;
    SpikeFinder finder;
    std::vector<int> found;
    for (int step = 1; step <= 2000; ++step) {
      const double jump = step == 700 || step == 701 ? 0.3 + 10 * noise : 0;
      const double loss =
          step == 900 ? std::nan("") : 2 + 8 / std::sqrt(step) + noise * normal(random) + jump;
      if (finder.add(loss)) found.push_back(step);
    }
    EXPECT_THAT(found, testing::ElementsAre(700, 701)) << noise;
  }
}

}  // namespace
}  // namespace kerf::test
