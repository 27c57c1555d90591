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
struct LeftFactor {
  const float* data;
  int64_t row_step;
  int64_t depth_step;
};
inline LeftFactor plain(Rows rows) {
  return {rows.data, rows.stride, 1};
}
inline LeftFactor transposed(Rows rows) {
  return {rows.data, 1, rows.stride};
}

enum class Result : uint8_t { overwrite, accumulate };

// kRows x 2 sums stay in registers: with six rows, that and the operands fill AVX2's sixteen.
template <Result kResult, int kRows>
HWY_INLINE void multiply_strip(int64_t depth, LeftFactor a, Rows b, Rows c) {
  constexpr Whole kLow{0};
  constexpr Whole kHigh{kLanes};
  std::array<Vec, kRows> low;
  std::array<Vec, kRows> high;
#pragma GCC unroll 6
  for (int row = 0; row < kRows; ++row) low[row] = high[row] = splat(0);
#pragma GCC unroll 4
  for (int64_t k = 0; k < depth; ++k) {
    const Vec b_low = kLow.load(b.row(k));
    const Vec b_high = kHigh.load(b.row(k));
#pragma GCC unroll 6
    for (int row = 0; row < kRows; ++row) {
      const Vec factor = splat(a.data[row * a.row_step + k * a.depth_step]);
      low[row] = hn::MulAdd(factor, b_low, low[row]);
      high[row] = hn::MulAdd(factor, b_high, high[row]);
    }
  }
#pragma GCC unroll 6
  for (int row = 0; row < kRows; ++row) {
    float* out = c.row(row);
    kLow.store(kResult == Result::accumulate ? low[row] + kLow.load(out) : low[row], out);
    kHigh.store(kResult == Result::accumulate ? high[row] + kHigh.load(out) : high[row], out);
  }
}

// c [rows, kPanel] = or += a [rows, depth] times b [depth, kPanel].
template <Result kResult>
HWY_NOINLINE void multiply_panel(int64_t rows, int64_t depth, LeftFactor a, Rows b, Rows c) {
  while (rows > 0) {
    // Under four rows, the sums' latency shows; so eight are taken as two fours.
    const int64_t taken = rows >= 6 && rows != 8 ? 6 : (rows >= 4 ? 4 : 1);
    if (taken == 6) multiply_strip<kResult, 6>(depth, a, b, c);
    if (taken == 4) multiply_strip<kResult, 4>(depth, a, b, c);
    if (taken == 1) multiply_strip<kResult, 1>(depth, a, b, c);
    rows -= taken;
    a.data += taken * a.row_step;
    c = c.from(taken);
  }
}

}  // namespace kerf::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
