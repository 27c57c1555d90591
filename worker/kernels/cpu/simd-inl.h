// Highway compiles each kernel file once for every instruction set, so this guard toggles.
#if defined(KERF_SIMD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KERF_SIMD_INL_H
#undef KERF_SIMD_INL_H
#else
#define KERF_SIMD_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cstdint>

#include "worker/kernels/cpu/row.h"

HWY_BEFORE_NAMESPACE();
namespace kerf::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::CappedTag<float, 16>;
using Words = hn::RebindToUnsigned<Floats>;
using Vec = hn::Vec<Floats>;
inline constexpr int64_t kLanes = hn::MaxLanes(Floats{});

HWY_INLINE Vec splat(float value) {
  return hn::Set(Floats{}, value);
}
HWY_INLINE float sum_of(Vec v) {
  return hn::GetLane(hn::SumOfLanes(Floats{}, v));
}
HWY_INLINE float max_of(Vec v) {
  return hn::GetLane(hn::MaxOfLanes(Floats{}, v));
}

// Only a CPU with AVX-512 BF16 is ever given bf16 tensors. Highway has no target for it, and its own
// conversion cuts the bits off; so those instructions are written out.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
inline constexpr bool kHasBfloat16 = true;

HWY_INLINE Vec load_halves(const uint16_t* from) {
  const hn::Rebind<uint16_t, Floats> halves;
  return hn::BitCast(Floats{}, hn::ShiftLeft<16>(hn::PromoteTo(Words{}, hn::LoadU(halves, from))));
}

HWY_INLINE void store_halves(Vec v, uint16_t* to) {
  const hn::Rebind<uint16_t, Floats> halves;
  hn::Vec<decltype(halves)> rounded;
  asm("vcvtneps2bf16 %1, %0" : "=v"(rounded.raw) : "v"(v.raw));
  hn::StoreU(rounded, halves, to);
}

// In these, a lane holds a pair of bf16. This has low's neighbours in pairs, and then high's.
HWY_INLINE Vec pair_neighbours(Vec low, Vec high) {
  Vec pairs;
  asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(pairs.raw) : "v"(low.raw), "v"(high.raw));
  return pairs;
}

// Each lane has first's and second's.
HWY_INLINE Vec pair_lanes(Vec first, Vec second) {
  const auto places = hn::MulAdd(hn::Iota(Floats{}, 0), splat(0x10001), splat(0x100000));
  return hn::BitCast(Floats{}, hn::Vec<Words>{_mm512_permutexvar_epi16(
                                   _mm512_cvttps_epi32(places.raw),
                                   hn::BitCast(Words{}, pair_neighbours(first, second)).raw)});
}

// sum + the dot product of two pairs, in each lane.
HWY_INLINE Vec add_pair_products(Vec left, Vec right, Vec sum) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(left.raw), "v"(right.raw));
  return sum;
}
#else
inline constexpr bool kHasBfloat16 = false;

// Never called.
Vec load_halves(const uint16_t* from);
void store_halves(Vec v, uint16_t* to);
Vec pair_neighbours(Vec low, Vec high);
Vec pair_lanes(Vec first, Vec second);
Vec add_pair_products(Vec left, Vec right, Vec sum);
#endif

// A whole vector's worth of a row.
struct Whole {
  int64_t at = 0;

  HWY_INLINE Vec load(const float* row, float /*padding*/ = 0) const { return hn::LoadU(Floats{}, row + at); }
  HWY_INLINE void store(Vec v, float* row) const { hn::StoreU(v, Floats{}, row + at); }

  HWY_INLINE Vec load(Row row, float /*padding*/ = 0) const {
    if constexpr (kHasBfloat16) {
      if (row.is_bfloat16) return load_halves(row.halves() + at);
    }
    return load(row.floats());
  }
  HWY_INLINE void store(Vec v, Row row) const {
    if constexpr (kHasBfloat16) {
      if (row.is_bfloat16) return store_halves(v, row.halves() + at);
    }
    store(v, row.floats());
  }
};

// The few elements at a row's end. It touches nothing past them.
struct Tail {
  int64_t at = 0;
  int64_t count = 0;

  HWY_INLINE Vec load(const float* row, float padding = 0) const {
    std::array<float, kLanes> lanes{};
    for (int64_t i = 0; i < kLanes; ++i) lanes[i] = i < count ? row[at + i] : padding;
    return Whole{}.load(lanes.data());
  }
  HWY_INLINE void store(Vec v, float* row) const {
    std::array<float, kLanes> lanes{};
    Whole{}.store(v, lanes.data());
    for (int64_t i = 0; i < std::min(count, kLanes); ++i) row[at + i] = lanes[i];
  }

  HWY_NOINLINE Vec load(Row row, float padding = 0) const {
    std::array<float, kLanes> lanes{};
    for (int64_t i = 0; i < kLanes; ++i) lanes[i] = i < count ? row[at + i] : padding;
    return Whole{}.load(lanes.data());
  }
  HWY_NOINLINE void store(Vec v, Row row) const {
    std::array<float, kLanes> lanes{};
    Whole{}.store(v, lanes.data());
    for (int64_t i = 0; i < std::min(count, kLanes); ++i) row.set(at + i, lanes[i]);
  }
};

// Calls body(part) for each part of a row of `count` elements.
template <class Body>
HWY_INLINE void for_each_part(int64_t count, const Body& body) {
  int64_t at = 0;
  for (; at + kLanes <= count; at += kLanes) body(Whole{at});
  if (at < count) body(Tail{at, count - at});
}

// A part of a row, or `absent` in each lane if the row is null.
template <class Part, class Pointer>
HWY_INLINE Vec load_or(Part part, Pointer row, float absent) {
  return row ? part.load(row) : splat(absent);
}

// Each is a Row or points to floats.
template <class From, class To>
HWY_INLINE void copy_row(From from, int64_t count, To to) {
  for_each_part(count, [=](auto part) HWY_ATTR { part.store(part.load(from), to); });
}

template <class Part>
HWY_INLINE Part moved(Part part, int64_t columns) {
  part.at += columns;
  return part;
}

}  // namespace kerf::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
