#include "worker/kernels/cpu/product.h"

#include <omp.h>

#include <cstring>
#include <limits>

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/kernels/cpu/product.cpp"
#include <hwy/foreach_target.h>
#include "worker/kernels/cpu/transpose-inl.h"
// clang-format on

// Each thread makes a rectangle of c on its own, with no barrier. It packs a block of b into its second-level
// cache, and sweeps all its rows of a past that, while the next block is fetched from memory.
HWY_BEFORE_NAMESPACE();
namespace kerf::cpu::HWY_NAMESPACE {

// The sums of a strip of rows by a panel of columns fill three quarters of the registers.
constexpr int64_t kStripRows = 6;
constexpr int kPanelVectors = kLanes == 16 || HWY_ARCH_ARM_A64 ? 4 : 2;
constexpr int64_t kPanelCols = kPanelVectors * kLanes;
constexpr int64_t kMostBlockFloats = 1 << 16;
constexpr int64_t kGroupRows = 8 * kStripRows;
constexpr int64_t kMostRows = 24 * kGroupRows;
constexpr int64_t kMostDepth = 512;

// Of a packed strip of a, with room for its last term to be written as a whole vector.
constexpr int64_t strip_floats(int64_t depth) {
  return depth * kStripRows + 2;
}
constexpr int64_t kThreadFloats =
    round_up(kMostBlockFloats + kMostRows / kStripRows * strip_floats(kMostDepth), 16);

// Asks for some matrices to be brought to the second-level cache, a few lines at a time. All at once they
// would fill the queue of misses, and stall the sums.
class Lookahead {
 public:
  Lookahead(const Tensor& first, const Tensor& second, const Tensor& third) : waiting_{third, second, first} {
    turn();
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
    if (--rows_ == 0) return turn();
    row_ += stride_;
  }

 private:
  HWY_INLINE void turn() {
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
  const float* b;  // [depth, kPanelCols]
  float* c;
  int64_t c_stride;
  bool accumulates;
};

template <int kRows, int kVectors>
HWY_NOINLINE void multiply_tile(const Tile& tile, Lookahead& ahead) {
  std::array<std::array<Vec, kVectors>, kRows> sums;
#pragma GCC unroll 6
  for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 4
    for (int i = 0; i < kVectors; ++i) sums[row][i] = splat(0);
  }
  const float* a = tile.a;
  const float* b = tile.b;
  const int64_t row_step = tile.a_row_step;
  const int64_t depth_step = tile.a_depth_step;
  const auto add_term = [&]() HWY_ATTR {
    std::array<Vec, kVectors> right;
#pragma GCC unroll 4
    for (int i = 0; i < kVectors; ++i) right[i] = hn::Load(Floats{}, b + i * kLanes);
#pragma GCC unroll 6
    for (int row = 0; row < kRows; ++row) {
      const Vec left = splat(a[row * row_step]);
#pragma GCC unroll 4
      for (int i = 0; i < kVectors; ++i) sums[row][i] = hn::MulAdd(left, right[i], sums[row][i]);
    }
    a += depth_step;
    b += kPanelCols;
  };
  constexpr int64_t kTermsALine = 8;
  int64_t left = tile.depth;
  for (; left >= kTermsALine; left -= kTermsALine) {
    ahead.step();
    if (left < kTermsALine * (kRows + 3) && left >= 3 * kTermsALine) {
      const float* out = tile.c + (left / kTermsALine - 3) * tile.c_stride;
#pragma GCC unroll 4
      for (int i = 0; i < kVectors; ++i) __builtin_prefetch(out + i * kLanes, 1, 3);
    }
#pragma GCC unroll 2
    for (int k = 0; k < kTermsALine; ++k) add_term();
  }
  for (; left > 0; --left) add_term();

  float* const c = tile.c;
  const int64_t stride = tile.c_stride;
  const bool accumulates = tile.accumulates;
#pragma GCC unroll 6
  for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 4
    for (int i = 0; i < kVectors; ++i) {
      const Whole part{row * stride + i * kLanes};
      part.store(accumulates ? sums[row][i] + part.load(c) : sums[row][i], c);
    }
  }
}

template <int kVectors>
HWY_INLINE void multiply_rows(int64_t rows, Tile tile, Lookahead& ahead) {
  if (rows == kStripRows) return multiply_tile<kStripRows, kVectors>(tile, ahead);
  for (const int taken : {4, 2, 1}) {
    if ((rows & taken) == 0) continue;
    (taken == 4   ? multiply_tile<4, kVectors>
     : taken == 2 ? multiply_tile<2, kVectors>
                  : multiply_tile<1, kVectors>)(tile, ahead);
    tile.a += taken * tile.a_row_step;
    tile.c += taken * tile.c_stride;
  }
}

// Of up to a strip by a panel.
HWY_INLINE void multiply_any_tile(int64_t rows, int64_t cols, Tile tile, Lookahead& ahead) {
  if (cols == kPanelCols) return multiply_rows<kPanelVectors>(rows, tile, ahead);
  const auto advance = [&](int64_t taken) {
    tile.b += taken;
    tile.c += taken;
    cols -= taken;
  };
  for (; cols >= 2 * kLanes; advance(2 * kLanes)) multiply_rows<2>(rows, tile, ahead);
  for (; cols >= kLanes; advance(kLanes)) multiply_rows<1>(rows, tile, ahead);
  if (cols == 0) return;
  std::array<float, kStripRows * kLanes> sums{};
  Tile aside = tile;
  aside.c = sums.data();
  aside.c_stride = kLanes;
  multiply_rows<1>(rows, aside, ahead);
  for (int64_t row = 0; row < rows; ++row) {
    float* out = tile.c + row * tile.c_stride;
    for (int64_t col = 0; col < cols; ++col)
      out[col] = sums[row * kLanes + col] + (tile.accumulates ? out[col] : 0);
  }
}

// To panels of [depth, kPanelCols], with zeros up to the next whole vector.
HWY_NOINLINE void pack_right(Form form, const Tensor& b, float* packed) {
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
HWY_NOINLINE void pack_left(const Tensor& a, float* packed) {
  constexpr int64_t kCopied = 8;  // as one vector; the excess is overwritten next
  const int64_t depth = a.rows;
  const int64_t rows = a.cols;
  for (int64_t k = 0; k < depth; ++k) {
    const float* in = a.row(k);
    float* out = packed + k * kStripRows;
    int64_t row = 0;
    for (; row + kCopied <= rows; row += kStripRows, out += strip_floats(depth))
      std::memcpy(out, in + row, kCopied * sizeof(float));
    for (; row + kStripRows <= rows; row += kStripRows, out += strip_floats(depth))
      std::memcpy(out, in + row, kStripRows * sizeof(float));
    for (int64_t i = 0; row + i < rows; ++i) out[i] = in[row + i];
  }
}

// Consecutive parts of a range, as equal as whole multiples of `unit` allow.
class Parts {
 public:
  Parts(Range whole, int64_t most, int64_t unit)
      : whole_(whole), size_(round_up(ceil_div(whole.size(), ceil_div(whole.size(), most)), unit)) {}

  int64_t count() const { return ceil_div(whole_.size(), size_); }
  Range operator[](int64_t index) const { return block(whole_.size(), size_, index).shifted(whole_.begin); }

 private:
  Range whole_;
  int64_t size_;
};

// A part of the product whose share of b fits the cache.
struct Block {
  Range rows, terms, cols;
  bool is_first = false;  // with these rows and terms
};

class Rectangle {
 public:
  Rectangle(const Product& product, Range rows, Range cols, float* workspace)
      : product_(product),
        rows_(rows, kMostRows, kGroupRows),
        terms_({0, product.depth()}, kMostDepth, 16),
        cols_(cols, std::max(kPanelCols, kMostBlockFloats / terms_[0].size() / kPanelCols * kPanelCols),
              kPanelCols),
        right_(workspace),
        left_(workspace + kMostBlockFloats) {}

  void run() const {
    const int64_t blocks = rows_.count() * terms_.count() * cols_.count();
    for (int64_t index = 0; index < blocks; ++index)
      run_block(block_at(index), index + 1 < blocks ? block_at(index + 1) : Block{});
  }

 private:
  Block block_at(int64_t index) const {
    const int64_t outer = index / cols_.count();
    return {rows_[outer / terms_.count()], terms_[outer % terms_.count()], cols_[index % cols_.count()],
            index % cols_.count() == 0};
  }
  static Block group_of(Block whole, int64_t index) {
    whole.rows = block(whole.rows.size(), kGroupRows, index).shifted(whole.rows.begin);
    return whole;
  }
  Tensor left_of(const Block& part) const {
    return product_.a_form == Form::plain ? product_.a.row_slice(part.rows).col_slice(part.terms)
                                          : product_.a.row_slice(part.terms).col_slice(part.rows);
  }
  Tensor right_of(const Block& part) const {
    return product_.b_form == Form::plain ? product_.b.row_slice(part.terms).col_slice(part.cols)
                                          : product_.b.row_slice(part.cols).col_slice(part.terms);
  }
  Tensor packed_left(const Block& whole, int64_t group) const {
    const int64_t floats = kGroupRows / kStripRows * strip_floats(whole.terms.size());
    return Tensor::dense(left_ + group * floats, DType::float32, 1, floats);
  }

  void run_block(const Block& now, const Block& next) const {
    const bool packs_left = product_.a_form == Form::transposed;
    pack_right(product_.b_form, right_of(now), right_);
    const Tensor next_right = right_of(next);
    const int64_t groups = ceil_div(now.rows.size(), kGroupRows);
    for (int64_t group = 0; group < groups; ++group) {
      const Block own = group_of(now, group);
      const int64_t next_group = (group + 1) % groups;
      const Block after = group_of(next_group > 0 ? now : next, next_group);
      Lookahead ahead(packs_left && !after.is_first ? packed_left(after, next_group) : left_of(after),
                      product_.c.row_slice(after.rows).col_slice(after.cols),
                      next_right.row_slice(share(next_right.rows, groups, group)));
      float* packed = packs_left ? packed_left(now, group).row(0) : nullptr;
      if (packs_left && now.is_first) pack_left(left_of(own), packed);
      run_group(own, packed, ahead);
    }
  }

  void run_group(const Block& group, const float* packed, Lookahead& ahead) const {
    const auto& [rows, terms, cols, is_first] = group;
    Tile tile{.depth = terms.size(),
              .a_row_step = packed != nullptr ? 1 : product_.a.stride,
              .a_depth_step = packed != nullptr ? kStripRows : 1,
              .c_stride = product_.c.stride,
              .accumulates = product_.accumulates || terms.begin > 0};
    for (int64_t row = rows.begin, strip = 0; row < rows.end; row += kStripRows, ++strip) {
      tile.a =
          packed != nullptr ? packed + strip * strip_floats(terms.size()) : product_.a.row(row) + terms.begin;
      for (int64_t col = cols.begin; col < cols.end; col += kPanelCols) {
        tile.b = right_ + (col - cols.begin) * terms.size();
        tile.c = product_.c.row(row) + col;
        multiply_any_tile(std::min(kStripRows, rows.end - row), std::min(kPanelCols, cols.end - col), tile,
                          ahead);
      }
    }
  }

  const Product& product_;
  Parts rows_;
  Parts terms_;
  Parts cols_;
  float* right_;
  float* left_;
};

// Into how many shares the threads cut c's rows; they cut its columns by the rest. Each packs its own columns
// of b.
int64_t choose_row_shares(const Tensor& c, int64_t threads) {
  constexpr int64_t kRowsWorthOfPacking = 12;
  int64_t best = 1;
  int64_t least = std::numeric_limits<int64_t>::max();
  for (int64_t shares = 1; shares <= threads; ++shares) {
    const int64_t cols =
        std::min(c.cols, ceil_div(ceil_div(c.cols, kPanelCols), threads / shares) * kPanelCols);
    const int64_t work = (ceil_div(c.rows, shares) + kRowsWorthOfPacking) * cols;
    if (work >= least) continue;
    least = work;
    best = shares;
  }
  return best;
}

void multiply_on_threads(const Product& product, float* workspace) {
  const Tensor& c = product.c;
#pragma omp parallel
  {
    const int64_t thread = omp_get_thread_num();
    const int64_t row_shares = choose_row_shares(c, omp_get_num_threads());
    const int64_t col_shares = omp_get_num_threads() / row_shares;
    const Range rows = intersect(share(c.rows, row_shares, thread / col_shares), {0, c.rows});
    const Range cols = intersect(
        share(ceil_div(c.cols, kPanelCols), col_shares, thread % col_shares).scaled(kPanelCols), {0, c.cols});
    if (!rows.empty() && !cols.empty())
      Rectangle(product, rows, cols, workspace + thread * kThreadFloats).run();
  }
}

}  // namespace kerf::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kerf::cpu {

HWY_EXPORT(multiply_on_threads);

void multiply(const Product& product, float* workspace) {
  HWY_DYNAMIC_DISPATCH(multiply_on_threads)(product, workspace);
}

int64_t product_workspace_floats() {
  return omp_get_max_threads() * HWY_NAMESPACE::kThreadFloats;
}

}  // namespace kerf::cpu
#endif
