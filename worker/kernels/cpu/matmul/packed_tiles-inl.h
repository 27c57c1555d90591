#if defined(KERF_PACKED_TILES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KERF_PACKED_TILES_INL_H
#undef KERF_PACKED_TILES_INL_H
#else
#define KERF_PACKED_TILES_INL_H
#endif

#include <bit>
#include <cstring>

#include "worker/kernels/cpu/exact-inl.h"
#include "worker/kernels/cpu/matmul/matmul.h"
#include "worker/kernels/cpu/matmul/transpose-inl.h"

// The innermost part of a large matmul: packing its factors, and multiplying one tile of them in registers.
HWY_BEFORE_NAMESPACE();
namespace kerf::cpu::HWY_NAMESPACE {

// Of a packed strip of a, with room for its last term to be written as whole vectors.
constexpr int64_t strip_floats(int64_t depth, int64_t strip_rows) {
  return depth * strip_rows + 8;
}

// Asks for some matrices to be brought to the second-level cache, a few lines at a time. All at once they
// would fill the queue of misses, and stall the sums.
class Lookahead {
 public:
  Lookahead(const Tensor& first, const Tensor& second, const Tensor& third) : waiting_{third, second, first} {
    next_matrix();
  }

  HWY_INLINE void step() {
    if (rows_ == 0) return;
    constexpr int64_t kLine = 16;
    __builtin_prefetch(row_ + col_, 0, 2);
    __builtin_prefetch(row_ + std::min(col_ + kLine, last_), 0, 2);
    __builtin_prefetch(row_ + std::min(col_ + 2 * kLine, last_), 0, 2);
    __builtin_prefetch(row_ + std::min(col_ + 3 * kLine, last_), 0, 2);
    col_ += 4 * kLine;
    if (col_ <= last_) return;
    col_ = 0;
    if (--rows_ == 0) return next_matrix();
    row_ += stride_;
  }

 private:
  HWY_INLINE void next_matrix() {
    while (rows_ == 0 && left_ > 0) {
      const Tensor& matrix = waiting_[--left_];
      row_ = matrix.row(0);
      rows_ = matrix.cols > 0 ? matrix.rows : 0;
      last_ = matrix.cols - 1;
      stride_ = matrix.stride;
    }
  }

  const float* row_ = nullptr;
  int64_t rows_ = 0;
  int64_t last_ = 0;  // column
  int64_t stride_ = 0;
  int64_t col_ = 0;
  size_t left_ = 3;
  std::array<Tensor, 3> waiting_;
};

struct Tile {
  int64_t depth;
  const float* a;
  int64_t a_row_step;
  int64_t a_depth_step;
  const float* b;  // [depth, the panel's columns]
  float* c;
  int64_t c_stride;  // in floats
  bool accumulates;
  // If c is wide: the sizes of the leaves that make up the depth, and c's grid.
  std::span<const int64_t> leaves;
  float units_in_one;

  int64_t floats_an_element() const { return leaves.empty() ? 1 : 2; }
  double* wide_row(int64_t row) const { return reinterpret_cast<double*>(c + row * c_stride); }
};

// Sums in registers, which move on along the depth.
template <int kRows, int kVectors, int64_t kPanelCols>
struct TileSums {
  const float* a;
  const float* b;
  std::array<std::array<Vec, kVectors>, kRows> sums;

  // Calls body(row, the part of it, its sum).
  template <class Body>
  HWY_INLINE void visit(const Body& body) {
#pragma GCC unroll 12
    for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 4
      for (int i = 0; i < kVectors; ++i) body(row, Whole{i * kLanes}, sums[row][i]);
    }
  }

  HWY_INLINE void add_term(int64_t row_step, int64_t depth_step) {
    std::array<Vec, kVectors> right;
#pragma GCC unroll 4
    for (int i = 0; i < kVectors; ++i) right[i] = hn::Load(Floats{}, b + i * kLanes);
#pragma GCC unroll 12
    for (int row = 0; row < kRows; ++row) {
      const Vec left = splat(a[row * row_step]);
#pragma GCC unroll 4
      for (int i = 0; i < kVectors; ++i) sums[row][i] = hn::MulAdd(left, right[i], sums[row][i]);
    }
    a += depth_step;
    b += kPanelCols;
  }

  // Of the next terms. Towards their end it fetches so many vectors of each of c's rows.
  template <int kFetched>
  HWY_INLINE void find(int64_t terms, const Tile& tile, Lookahead& ahead) {
    visit([](int /*row*/, Whole /*part*/, Vec& sum) HWY_ATTR { sum = splat(0); });
    const int64_t row_step = tile.a_row_step;
    const int64_t depth_step = tile.a_depth_step;
    constexpr int64_t kTermsALine = 8;
    for (; terms >= kTermsALine; terms -= kTermsALine) {
      ahead.step();
      if (terms < kTermsALine * (kRows + 3) && terms >= 3 * kTermsALine) {
        const float* out = tile.c + (terms / kTermsALine - 3) * tile.c_stride;
#pragma GCC unroll 8
        for (int i = 0; i < kFetched; ++i) __builtin_prefetch(out + i * kLanes, 1, 3);
      }
#pragma GCC unroll 2
      for (int k = 0; k < kTermsALine; ++k) add_term(row_step, depth_step);
    }
    for (; terms > 0; --terms) add_term(row_step, depth_step);
  }
};

template <int kRows, int kVectors, int64_t kPanelCols>
HWY_NOINLINE void multiply_leaves(const Tile& tile, Lookahead& ahead) {
  TileSums<kRows, kVectors, kPanelCols> sums{tile.a, tile.b};
  double* const c = tile.wide_row(0);
  const int64_t stride = tile.c_stride / 2;
  if (!tile.accumulates) {
    sums.visit([&](int row, Whole part, Vec /*sum*/)
                   HWY_ATTR { std::fill_n(c + row * stride + part.at, kLanes, 0.0); });
  }
  for (const int64_t terms : tile.leaves) {
    sums.template find<2 * kVectors>(terms, tile, ahead);
    const Vec scale = splat(tile.units_in_one);
    sums.visit([&](int row, Whole part, Vec sum)
                   HWY_ATTR { add_leaves(part, sum, scale, c + row * stride); });
  }
}

template <int kRows, int kVectors, int64_t kPanelCols>
HWY_NOINLINE void multiply_tile(const Tile& tile, Lookahead& ahead) {
  if (!tile.leaves.empty()) return multiply_leaves<kRows, kVectors, kPanelCols>(tile, ahead);
  TileSums<kRows, kVectors, kPanelCols> sums{tile.a, tile.b};
  sums.template find<kVectors>(tile.depth, tile, ahead);
  float* const c = tile.c;
  const int64_t stride = tile.c_stride;
  const bool accumulates = tile.accumulates;
  sums.visit([&](int row, Whole part, Vec sum) HWY_ATTR {
    part.store(accumulates ? sum + part.load(c + row * stride) : sum, c + row * stride);
  });
}

// The sums of a strip of rows by a panel of columns fill three quarters of the registers.
template <int kStripRows, int kPanelVectors>
struct TileShape {
  static constexpr int64_t kPanelCols = kPanelVectors * kLanes;

  template <int kRows, int kVectors>
  static HWY_INLINE void multiply_rows(int64_t rows, Tile tile, Lookahead& ahead) {
    for (; rows >= kRows; rows -= kRows) {
      multiply_tile<kRows, kVectors, kPanelCols>(tile, ahead);
      tile.a += kRows * tile.a_row_step;
      tile.c += kRows * tile.c_stride;
    }
    if constexpr (kRows > 1) multiply_rows<(kRows > 4 ? 4 : kRows / 2), kVectors>(rows, tile, ahead);
  }

  // Of less than a panel.
  static HWY_NOINLINE void multiply_edge(int64_t rows, int64_t cols, Tile tile, Lookahead& ahead) {
    const auto advance = [&](int64_t taken) {
      tile.b += taken;
      tile.c += taken * tile.floats_an_element();
      cols -= taken;
    };
    for (; cols >= 2 * kLanes; advance(2 * kLanes)) multiply_rows<kStripRows, 2>(rows, tile, ahead);
    for (; cols >= kLanes; advance(kLanes)) multiply_rows<kStripRows, 1>(rows, tile, ahead);
    if (cols == 0) return;
    tile.leaves.empty() ? multiply_aside<float>(rows, cols, tile, ahead)
                        : multiply_aside<double>(rows, cols, tile, ahead);
  }

  // Of less than a vector.
  template <class Element>
  static HWY_INLINE void multiply_aside(int64_t rows, int64_t cols, const Tile& tile, Lookahead& ahead) {
    std::array<Element, kStripRows * kLanes> sums{};
    Tile aside = tile;
    aside.c = reinterpret_cast<float*>(sums.data());
    aside.c_stride = kLanes * tile.floats_an_element();
    multiply_rows<kStripRows, 1>(rows, aside, ahead);
    for (int64_t row = 0; row < rows; ++row) {
      auto* out = reinterpret_cast<Element*>(tile.c + row * tile.c_stride);
      for (int64_t col = 0; col < cols; ++col)
        out[col] = sums[row * kLanes + col] + (tile.accumulates ? out[col] : 0);
    }
  }

  // Of up to a strip, by all panels of a packed block.
  static HWY_NOINLINE void multiply_strip(int64_t rows, int64_t cols, Tile tile, Lookahead& ahead) {
    for (; cols >= kPanelCols; cols -= kPanelCols) {
      if (rows == kStripRows) {
        multiply_tile<kStripRows, kPanelVectors, kPanelCols>(tile, ahead);
      } else {
        multiply_rows<4, kPanelVectors>(rows, tile, ahead);
      }
      tile.b += kPanelCols * tile.depth;
      tile.c += kPanelCols * tile.floats_an_element();
    }
    if (cols > 0) multiply_edge(rows, cols, tile, ahead);
  }

  // To panels of [depth, kPanelCols], with zeros up to the next whole vector.
  static HWY_NOINLINE void pack_right(Form form, const Tensor& b, float* packed) {
    if (form == Form::plain) {
      const int64_t depth = b.rows;
      for (int64_t k = 0; k < depth; ++k) {
        const float* in = b.row(k);
        for_each_part(b.cols, [&](auto part) HWY_ATTR {
          const auto at = static_cast<uint64_t>(part.at);
          hn::Store(part.load(in), Floats{},
                    packed + (at / kPanelCols * depth + k) * kPanelCols + at % kPanelCols);
        });
      }
      return;
    }
    for (int64_t first = 0; first < b.rows; first += kPanelCols) {
      float* panel = packed + first * b.cols;
      for_each_column_part(b.row(first), b.stride, std::min(kPanelCols, b.rows - first), b.cols,
                           [panel](int64_t k, auto part, Vec values)
                               HWY_ATTR { hn::Store(values, Floats{}, panel + k * kPanelCols + part.at); });
    }
  }

  // From [depth, rows] to strips of [depth, kStripRows]. In place, each term would be on a cache line of its
  // own.
  static HWY_NOINLINE void pack_left(const Tensor& a, float* packed) {
    constexpr int64_t kCopied = std::bit_ceil(unsigned{kStripRows});  // the excess is overwritten next
    const int64_t depth = a.rows;
    const int64_t rows = a.cols;
    const int64_t step = strip_floats(depth, kStripRows);
    const int64_t stride = a.stride;
    const float* in = a.row(0);
    for (int64_t k = 0; k < depth; ++k, in += stride) {
      float* out = packed + k * kStripRows;
      int64_t row = 0;
      for (; row + kCopied <= rows; row += kStripRows, out += step) {
        const hn::CappedTag<float, kCopied> some;
        for (size_t at = 0; at < kCopied; at += hn::Lanes(some))
          hn::StoreU(hn::LoadU(some, in + row + at), some, out + at);
      }
      for (; row + kStripRows <= rows; row += kStripRows, out += step)
        std::memcpy(out, in + row, kStripRows * sizeof(float));
      for (int64_t i = 0; row + i < rows; ++i) out[i] = in[row + i];
    }
  }
};

struct TileKernels {
  int64_t strip_rows;
  int64_t panel_cols;
  void (*multiply_strip)(int64_t rows, int64_t cols, Tile tile, Lookahead& ahead);
  void (*pack_right)(Form form, const Tensor& b, float* packed);
  void (*pack_left)(const Tensor& a, float* packed);
};

template <int kStripRows, int kPanelVectors>
constexpr TileKernels kernels_of() {
  using Shape = TileShape<kStripRows, kPanelVectors>;
  return {kStripRows, Shape::kPanelCols, Shape::multiply_strip, Shape::pack_right, Shape::pack_left};
}

// A wide tile makes the fewest loads, and a tall one asks least of the second-level cache.
#if HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64
inline constexpr std::array kTiles{kernels_of<6, 4>(), kernels_of<8, 3>(), kernels_of<12, 2>()};
#elif HWY_TARGET == HWY_AVX2
inline constexpr std::array kTiles{kernels_of<6, 2>(), kernels_of<4, 3>()};
#else
inline constexpr std::array kTiles{kernels_of<6, 2>()};
#endif

}  // namespace kerf::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
