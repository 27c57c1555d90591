#if defined(KERF_EXACT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KERF_EXACT_INL_H
#undef KERF_EXACT_INL_H
#else
#define KERF_EXACT_INL_H
#endif

#include "worker/kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kerf::cpu::HWY_NAMESPACE {

using Doubles = hn::CappedTag<double, 8>;
using FewerFloats = hn::Rebind<float, Doubles>;
inline constexpr int64_t kWideLanes = hn::MaxLanes(Doubles{});

// Adds leaves to a part of a wide row.
HWY_INLINE void add_leaves(Whole part, Vec leaves, Vec units_in_one, double* sum) {
  const Vec units = hn::Round(leaves * units_in_one);
  const auto add = [&](hn::Vec<FewerFloats> some, int64_t at) HWY_ATTR {
    hn::StoreU(hn::PromoteTo(Doubles{}, some) + hn::LoadU(Doubles{}, sum + at), Doubles{}, sum + at);
  };
#if HWY_TARGET == HWY_SCALAR
  add(units, part.at);
#else
  add(hn::LowerHalf(FewerFloats{}, units), part.at);
  add(hn::UpperHalf(FewerFloats{}, units), part.at + kWideLanes);
#endif
}

HWY_INLINE void add_leaves(Tail part, Vec leaves, Vec units_in_one, double* sum) {
  std::array<double, kLanes> units{};
  add_leaves(Whole{}, leaves, units_in_one, units.data());
  for (int64_t i = 0; i < std::min(part.count, kLanes); ++i) sum[part.at + i] += units[i];
}

}  // namespace kerf::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
