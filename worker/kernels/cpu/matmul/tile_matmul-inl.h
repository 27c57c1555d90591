#if defined(KERF_TILE_MATMUL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KERF_TILE_MATMUL_INL_H
#undef KERF_TILE_MATMUL_INL_H
#else
#define KERF_TILE_MATMUL_INL_H
#endif

#include "worker/kernels/cpu/simd-inl.h"

// Small matmuls for tiles that are already in cache, where a library's packing would cost as much as
// the matmul.
HWY_BEFORE_NAMESPACE();
namespace kerf::cpu::HWY_NAMESPACE {

// The columns that one matmul makes.
inline constexpr int64_t kPanel = 2 * kLanes;

// Rows of at least kPanel floats.
struct Rows {
  float* data;
  int64_t stride;

  float* row(int64_t index) const { return data + index * stride; }
  Rows from(int64_t first_row, int64_t first_col = 0) const { return {row(first_row) + first_col, stride}; }
};

// The left factor is read a float at a time, so it may as well be transposed.
template <bool kIsTransposed>
struct LeftFactor {
  Rows rows;

  float at(int64_t row, int64_t term) const {
    return kIsTransposed ? rows.row(term)[row] : rows.row(row)[term];
  }
  LeftFactor from(int64_t row) const { return {kIsTransposed ? rows.from(0, row) : rows.from(row)}; }
};
inline LeftFactor<false> plain(Rows rows) {
  return {rows};
}
inline LeftFactor<true> transposed(Rows rows) {
  return {rows};
}

enum class Result : uint8_t { overwrite, accumulate };

// What each float of a factor holds: one term, or two consecutive ones in bf16.
enum class Packing : uint8_t { single, paired };

// The floats that hold so many terms.
inline int64_t floats_of(int64_t terms, Packing packing) {
  return packing == Packing::paired ? terms / 2 : terms;
}

// to [rows / 2, cols] gets each two rows as one of pairs. It may be `from`. `cols` are whole vectors.
HWY_INLINE void pair_rows([[maybe_unused]] Rows from, [[maybe_unused]] int64_t rows,
                          [[maybe_unused]] int64_t cols, [[maybe_unused]] Rows to) {
  if constexpr (kHasBfloat16) {
    for (int64_t row = 0; row < rows / 2; ++row) {
      for (Whole part; part.at < cols; part.at += kLanes)
        part.store(pair_lanes(part.load(from.row(2 * row)), part.load(from.row(2 * row + 1))), to.row(row));
    }
  }
}

// to [rows, kPanel / 2] gets each two columns of a panel as one of pairs. Each row may overlap its own.
HWY_INLINE void pair_columns([[maybe_unused]] Rows from, [[maybe_unused]] int64_t rows,
                             [[maybe_unused]] Rows to) {
  if constexpr (kHasBfloat16) {
    for (int64_t row = 0; row < rows; ++row)
      Whole{}.store(pair_neighbours(Whole{0}.load(from.row(row)), Whole{kLanes}.load(from.row(row))),
                    to.row(row));
  }
}

template <Packing kPacking>
HWY_INLINE Vec add_products(Vec left, Vec right, Vec sum) {
  if constexpr (kPacking == Packing::paired) return add_pair_products(left, right, sum);
  return hn::MulAdd(left, right, sum);
}

// kRows x 2 sums stay in registers: with six rows, that and the operands fill AVX2's sixteen.
template <Result kResult, Packing kPacking, int kRows, class Left>
HWY_INLINE void multiply_strip(int64_t depth, Left a, Rows b, Rows c) {
  constexpr Whole kLow{0};
  constexpr Whole kHigh{kLanes};
  std::array<Vec, kRows> low;
  std::array<Vec, kRows> high;
#pragma GCC unroll 12
  for (int row = 0; row < kRows; ++row) low[row] = high[row] = splat(0);
#pragma GCC unroll 2
  for (int64_t k = 0; k < depth; ++k) {
    const Vec b_low = kLow.load(b.row(k));
    const Vec b_high = kHigh.load(b.row(k));
#pragma GCC unroll 12
    for (int row = 0; row < kRows; ++row) {
      const Vec factor = splat(a.at(row, k));
      low[row] = add_products<kPacking>(factor, b_low, low[row]);
      high[row] = add_products<kPacking>(factor, b_high, high[row]);
    }
  }
#pragma GCC unroll 12
  for (int row = 0; row < kRows; ++row) {
    float* out = c.row(row);
    kLow.store(kResult == Result::accumulate ? low[row] + kLow.load(out) : low[row], out);
    kHigh.store(kResult == Result::accumulate ? high[row] + kHigh.load(out) : high[row], out);
  }
}

template <Result kResult, Packing kPacking, class Left>
HWY_NOINLINE void multiply_strips(int64_t rows, int64_t depth, Left a, Rows b, Rows c) {
  const auto take = [&]<int kRows>() HWY_ATTR {
    multiply_strip<kResult, kPacking, kRows>(depth, a, b, c);
    a = a.from(kRows);
    c = c.from(kRows);
  };
  if constexpr (kLanes == 16) {
    for (; rows >= 8; rows -= 8) take.template operator()<8>();
  }
  // Under four rows, the sums' latency shows; so eight are taken as two fours.
  for (; rows >= 6 && rows != 8; rows -= 6) take.template operator()<6>();
  for (; rows >= 4; rows -= 4) take.template operator()<4>();
  for (; rows > 0; rows -= 1) take.template operator()<1>();
}

// c [rows, kPanel] = or += a [rows, terms] times b [terms, kPanel].
template <Result kResult, class Left>
HWY_INLINE void multiply_panel([[maybe_unused]] Packing packing, int64_t rows, int64_t terms, Left a, Rows b,
                               Rows c) {
  if constexpr (kHasBfloat16) {
    if (packing == Packing::paired)
      return multiply_strips<kResult, Packing::paired>(rows, terms / 2, a, b, c);
  }
  multiply_strips<kResult, Packing::single>(rows, terms, a, b, c);
}

}  // namespace kerf::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
