#include "worker/probe/cpu_peak.h"

#include <algorithm>
#include <string>
#include <vector>

#include "core/stopwatch.h"
#include "worker/kernels/cpu/cpu_device.h"

namespace kerf {

double measure_cpu_peak(const World& world, int threads) {
  constexpr double kMeasuringSeconds = 0.02;
  constexpr double kBurstSeconds = 0.001;  // most are then over before the scheduler takes a turn
  world.least(0);
  std::vector<double> rates;
  for (const Stopwatch spent; rates.empty() || spent.seconds() < kMeasuringSeconds;)
    rates.push_back(measure_peak_flops(threads, kBurstSeconds));
  // The slow bursts were interrupted, and in the fastest a neighbour on the same core may have been idle.
  std::ranges::sort(rates);
  double sum = 0;
  for (const std::string& rate : world.gather(std::to_string(rates[3 * rates.size() / 4])))
    sum += std::stod(rate);
  return sum;
}

}  // namespace kerf
