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
  std::vector<double> bursts;
  for (const Stopwatch spent; bursts.empty() || spent.seconds() < kMeasuringSeconds;)
    bursts.push_back(measure_peak_flops(threads, kBurstSeconds));
  // The slow bursts were interrupted, and in the fastest a neighbour on the same core may have been idle.
  std::ranges::sort(bursts);
  double sum = 0;
  for (const std::string& flops : world.gather(std::to_string(bursts[3 * bursts.size() / 4])))
    sum += std::stod(flops);
  return sum;
}

}  // namespace kerf
