#include <cstring>

#include "worker/kernels/cpu/kernels.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/kernels/cpu/rounding.cpp"
#include <hwy/foreach_target.h>
#include "worker/kernels/cpu/simd-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace kerf::cpu::HWY_NAMESPACE {

// To the nearest, and ties to even. Highway's own conversion cuts the bits off.
void round_rows(const Tensor& from, const Tensor& to) {
#pragma omp parallel for if (from.rows > 1)
  for (int64_t row = 0; row < from.rows; ++row) {
    const float* in = from.row(row);
    auto* out = to.row<uint16_t>(row);
    const int64_t count = from.cols;
    for_each_part(count, [&](auto part) HWY_ATTR {
      const Vec x = part.load(in);
      const auto bits = hn::BitCast(Words{}, x);
      const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(Words{}, 1));
      const Vec nearest =
          hn::BitCast(Floats{}, hn::And(bits + odd + hn::Set(Words{}, 0x7fff), hn::Set(Words{}, 0xffff0000)));
      const hn::Rebind<hwy::bfloat16_t, Floats> halves;
      const Vec not_a_number = hn::BitCast(Floats{}, hn::Set(Words{}, 0x7fc00000));
      std::array<hwy::bfloat16_t, kLanes> lanes;
      hn::StoreU(hn::DemoteTo(halves, hn::IfThenElse(hn::IsNaN(x), not_a_number, nearest)), halves,
                 lanes.data());
      constexpr bool kIsWhole = std::is_same_v<decltype(part), Whole>;
      std::memcpy(out + part.at, lanes.data(),
                  sizeof(uint16_t) * (kIsWhole ? kLanes : std::min(kLanes, count - part.at)));
    });
  }
}

}  // namespace kerf::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kerf::cpu {

HWY_EXPORT(round_rows);

void round_to_bfloat16(const Tensor& from, const Tensor& to) {
  HWY_DYNAMIC_DISPATCH(round_rows)(from, to);
}

}  // namespace kerf::cpu
#endif
