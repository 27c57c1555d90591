#include "worker/kernels/cuda/matmul_timing.h"

#include <limits>

#include "core/cuda/runtime.h"
#include "core/median.h"

namespace kerf::cuda {
namespace {

constexpr size_t kRounds = 4;  // of which the first loads the kernels, and does not count
constexpr int kRunsASample = 2;
constexpr double kLeastGain = 0.01;  // less may be noise

}  // namespace

std::optional<size_t> find_fastest(Device& device, const Queue& queue, const Matmul& like, size_t candidates,
                                   const std::function<bool(size_t candidate, const Matmul&)>& run) {
  Matmul matmul = like;
  std::vector<DeviceMemory> memory;
  for (Tensor* matrix : {&matmul.a.matrix, &matmul.b.matrix, &matmul.c}) {
    try {
      memory.push_back(device.allocate(matrix->rows * matrix->stride * size_of(matrix->dtype)));
    } catch (const OutOfMemory&) {
      return std::nullopt;
    }
    matrix->data = memory.back().get();
    fill_noise(queue, *matrix);  // on zeros a card draws less power, and ranks kernels otherwise
  }

  // The candidates take turns, since the card's clock drifts as it warms.
  const std::unique_ptr<DeviceClock> clock = device.make_clock();
  std::vector<bool> fails(candidates);
  clock->mark();
  for (size_t sample = 0; sample < kRounds * candidates; ++sample) {
    const size_t candidate = sample % candidates;
    for (int repeat = 0; repeat < kRunsASample; ++repeat)
      fails[candidate] = fails[candidate] || !run(candidate, matmul);
    clock->mark();
  }
  check(cudaStreamSynchronize(queue.stream), "in timing a matmul");
  const std::vector<double> samples = clock->take_intervals();
  const auto seconds_of = [&](size_t candidate) {
    if (fails[candidate]) return std::numeric_limits<double>::infinity();
    std::vector<double> own;
    for (size_t round = 1; round < kRounds; ++round) own.push_back(samples[round * candidates + candidate]);
    return median_of(own);
  };
  size_t fastest = 0;
  for (size_t candidate = 1; candidate < candidates; ++candidate) {
    if (seconds_of(candidate) < (1 - kLeastGain) * seconds_of(fastest)) fastest = candidate;
  }
  return fastest;
}

}  // namespace kerf::cuda
