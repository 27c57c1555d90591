#if defined(KERF_TRANSPOSE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KERF_TRANSPOSE_INL_H
#undef KERF_TRANSPOSE_INL_H
#else
#define KERF_TRANSPOSE_INL_H
#endif

#include "worker/kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kerf::cpu::HWY_NAMESPACE {

using Square = std::array<Vec, kLanes>;

// First within each block of four lanes and four rows, and then the blocks themselves.
HWY_INLINE void transpose([[maybe_unused]] Square& v) {
#if HWY_TARGET != HWY_SCALAR
  const Floats d;
  const hn::Repartition<uint64_t, Floats> pairs;
  const auto lower_pairs = [&](Vec a, Vec b) HWY_ATTR {
    return hn::BitCast(d, hn::InterleaveLower(pairs, hn::BitCast(pairs, a), hn::BitCast(pairs, b)));
  };
  const auto upper_pairs = [&](Vec a, Vec b) HWY_ATTR {
    return hn::BitCast(d, hn::InterleaveUpper(pairs, hn::BitCast(pairs, a), hn::BitCast(pairs, b)));
  };
#pragma GCC unroll 4
  for (int i = 0; i < kLanes; i += 4) {
    const std::array mixed{hn::InterleaveLower(d, v[i], v[i + 1]), hn::InterleaveLower(d, v[i + 2], v[i + 3]),
                           hn::InterleaveUpper(d, v[i], v[i + 1]),
                           hn::InterleaveUpper(d, v[i + 2], v[i + 3])};
    v[i] = lower_pairs(mixed[0], mixed[1]);
    v[i + 1] = upper_pairs(mixed[0], mixed[1]);
    v[i + 2] = lower_pairs(mixed[2], mixed[3]);
    v[i + 3] = upper_pairs(mixed[2], mixed[3]);
  }
#pragma GCC unroll 16
  for (int i = 0; kLanes == 16 && i < kLanes; ++i) {
    if ((i & 4) != 0) continue;
    const Vec first = v[i];
    v[i] = hn::OddEvenBlocks(hn::SwapAdjacentBlocks(v[i + 4]), first);
    v[i + 4] = hn::OddEvenBlocks(v[i + 4], hn::SwapAdjacentBlocks(first));
  }
#pragma GCC unroll 8
  for (int i = 0; kLanes >= 8 && i < kLanes / 2; ++i) {
    const Vec first = v[i];
    v[i] = hn::ConcatLowerLower(d, v[i + kLanes / 2], first);
    v[i + kLanes / 2] = hn::ConcatUpperUpper(d, v[i + kLanes / 2], first);
  }
#endif
}

// Calls take(column, part, values) with the part `part` of each column of in [rows, cols].
template <class Pointer, class Take>
HWY_INLINE void for_each_column_part(Pointer in, int64_t stride, int64_t rows, int64_t cols,
                                     const Take& take) {
  for (int64_t row = 0; row < rows; row += kLanes) {
    const Pointer first = in + row * stride;
    int64_t col = 0;
    Square square;
    for (; row + kLanes <= rows && col + kLanes <= cols; col += kLanes) {
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) square[i] = Whole{col}.load(first + i * stride);
      transpose(square);
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) take(col + i, Whole{row}, square[i]);
    }
    const Tail part{row, std::min(kLanes, rows - row)};
    for (; col < cols; ++col) {
      std::array<float, kLanes> column{};
      for (int64_t i = 0; i < part.count; ++i) column[i] = first[i * stride + col];
      take(col, part, Whole{}.load(column.data()));
    }
  }
}

}  // namespace kerf::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
