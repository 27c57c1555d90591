#include "worker/kernels/cpu/kernels.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/kernels/cpu/checksum.cpp"
#include <hwy/foreach_target.h>
#include "worker/kernels/cpu/functions-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace kerf::cpu::HWY_NAMESPACE {

uint32_t sum_of_hashes(const SliceChecksum& slice) {
  constexpr int64_t kBandCols = 4096;
  const Tensor& x = slice.x;
  const int64_t bands = ceil_div(x.cols, kBandCols);
  uint32_t total = 0;
#pragma omp parallel for reduction(+ : total) if (x.size() >= 8 * kBandCols)
  for (int64_t item = 0; item < x.rows * bands; ++item) {
    const int64_t row = item / bands;
    const Row values = Row::of(x, row);
    auto [col, end] = block(x.cols, kBandCols, item % bands);
    auto sums = hn::Zero(Words{});
    auto keys = hn::Set(Words{}, slice.key_of(row, col)) +
                hn::Mul(hn::Iota(Words{}, 0), hn::Set(Words{}, Dropout::kColumnStep));
    for (; col + kLanes <= end; col += kLanes) {
      sums = sums + mixed(hn::Xor(hn::BitCast(Words{}, Whole{col}.load(values)), keys));
      keys = keys + hn::Set(Words{}, static_cast<uint32_t>(kLanes) * Dropout::kColumnStep);
    }
    total += hn::GetLane(hn::SumOfLanes(Words{}, sums));
    for (; col < end; ++col)
      total += SliceChecksum::hash(std::bit_cast<uint32_t>(values[col]), slice.key_of(row, col));
  }
  return total;
}

}  // namespace kerf::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kerf::cpu {

HWY_EXPORT(sum_of_hashes);

void add_checksum(const SliceChecksum& slice) {
  *slice.total.row<uint32_t>(0) += HWY_DYNAMIC_DISPATCH(sum_of_hashes)(slice);
}

}  // namespace kerf::cpu
#endif
