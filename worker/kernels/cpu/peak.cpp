#include <omp.h>

#include "core/stopwatch.h"
#include "worker/kernels/cpu/cpu_device.h"
#include "worker/kernels/cpu/processor.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/kernels/cpu/peak.cpp"
#include <hwy/foreach_target.h>
#include "worker/kernels/cpu/simd-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace kerf::cpu::HWY_NAMESPACE {

// Independent chains of multiply-adds in registers, enough of them to hide the latency. The numbers fill
// their mantissas and keep changing, as the clock may depend on the power drawn.
double flops_of_one_thread(double seconds) {
  constexpr int kChains = kLanes == 16 || HWY_ARCH_ARM_A64 ? 24 : 12;
  constexpr int kRounds = 10'000;
  std::array<Vec, kChains> sums;
  for (int i = 0; i < kChains; ++i) sums[i] = hn::Iota(Floats{}, 0.37F * static_cast<float>(i));
  const Vec left = hn::Iota(Floats{}, 0.123F);
  Vec right = splat(0.0123F);
  const Stopwatch stopwatch;
  double flops = 0;
  while (stopwatch.seconds() < seconds) {
    for (int round = 0; round < kRounds; ++round) {
#pragma GCC unroll 24
      for (int i = 0; i < kChains; ++i) sums[i] = hn::MulAdd(left, right, sums[i]);
    }
    right = hn::Neg(right);
    flops += 2.0 * kRounds * kChains * kLanes;
  }
  const double throughput = flops / stopwatch.seconds();
  for (int i = 1; i < kChains; ++i) sums[0] = sums[0] + sums[i];
  [[maybe_unused]] const volatile float kept = sum_of(sums[0]);  // or the compiler would drop the work
  return throughput;
}

}  // namespace kerf::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kerf {
namespace cpu {

HWY_EXPORT(flops_of_one_thread);

double flops_of_this_thread(double seconds) {
  return HWY_DYNAMIC_DISPATCH(flops_of_one_thread)(seconds);
}

}  // namespace cpu

double measure_peak_flops(int threads, double seconds) {
  cpu::limit_instruction_set();
  double flops = 0;
#pragma omp parallel num_threads(threads) reduction(+ : flops)
  flops += cpu::flops_of_this_thread(seconds);
  return flops;
}

}  // namespace kerf
#endif
