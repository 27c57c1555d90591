#include "worker/probe/timed_work.h"

#include <array>
#include <vector>

#include "core/median.h"
#include "core/stopwatch.h"
#include "worker/probe/throughput_fit.h"

namespace kerf {

double seconds_per_unit(const TimedWork& timed) {
  constexpr int64_t kMostTimedUnits = 1 << 24;
  timed.work(1);  // connections open on first use
  std::array<double, 3> times{};
  timed.agree(times);  // so that all start together
  std::vector<double> samples;
  int64_t units = 1;
  for (const Stopwatch overall;;) {
    const Stopwatch stopwatch;
    timed.work(units);
    times = {stopwatch.seconds(), stopwatch.seconds() * timed.weight, overall.seconds()};
    timed.agree(times);
    const auto [taken, weighted, spent] = times;
    samples.push_back(weighted);
    // However late it is: after a stall, short samples would time a rate limiter's burst.
    if (taken < timed.least_sample_seconds && units < kMostTimedUnits) {
      units *= 2;
      samples.clear();
    }
    // A stall spoils two samples: its own, and the next, which has the burst that built up meanwhile.
    if (samples.size() >= (2 * taken < timed.seconds ? 4 : 2) && spent >= timed.seconds)
      return median_of({samples.begin() + 1, samples.end()}, Middle::lower) / static_cast<double>(units);
  }
}

}  // namespace kerf
