#include "worker/kernels/cpu/matmul/matmul.h"

#include <omp.h>

#include <limits>

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/kernels/cpu/matmul/matmul.cpp"
#include <hwy/foreach_target.h>
#include "model/graph/cpu_workspace.h"
#include "worker/kernels/cpu/matmul/packed_tiles-inl.h"
// clang-format on

// Each thread makes a rectangle of c on its own, with no barrier. It packs a block of b into its second-level
// cache, and sweeps all its rows of a past that, while the next block is fetched from memory.
HWY_BEFORE_NAMESPACE();
namespace kerf::cpu::HWY_NAMESPACE {

constexpr int64_t kMostBlockFloats = 1 << 16;
constexpr int64_t kGroupRows = 8 * kStripRows;
constexpr int64_t kMostRows = 24 * kGroupRows;
constexpr int64_t kMostDepth = 512;
constexpr int64_t kThreadFloats =
    round_up(kMostBlockFloats + kMostRows / kStripRows * strip_floats(kMostDepth), 16);
static_assert(kThreadFloats == kMatmulThreadFloats);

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

// A part of the matmul whose share of b fits the cache.
struct Block {
  Range rows, terms, cols;
  bool is_first = false;  // with these rows and terms
};

class Rectangle {
 public:
  Rectangle(const Matmul& matmul, Range rows, Range cols, float* workspace)
      : matmul_(matmul),
        rows_(rows, kMostRows, kGroupRows),
        terms_({0, matmul.depth()}, kMostDepth, 16),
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
    return matmul_.a_form == Form::plain ? matmul_.a.row_slice(part.rows).col_slice(part.terms)
                                         : matmul_.a.row_slice(part.terms).col_slice(part.rows);
  }
  Tensor right_of(const Block& part) const {
    return matmul_.b_form == Form::plain ? matmul_.b.row_slice(part.terms).col_slice(part.cols)
                                         : matmul_.b.row_slice(part.cols).col_slice(part.terms);
  }
  Tensor packed_left(const Block& whole, int64_t group) const {
    const int64_t floats = kGroupRows / kStripRows * strip_floats(whole.terms.size());
    return Tensor::dense(left_ + group * floats, DType::float32, 1, floats);
  }

  void run_block(const Block& now, const Block& next) const {
    const bool packs_left = matmul_.a_form == Form::transposed;
    pack_right(matmul_.b_form, right_of(now), right_);
    const Tensor next_right = right_of(next);
    const int64_t groups = ceil_div(now.rows.size(), kGroupRows);
    for (int64_t group = 0; group < groups; ++group) {
      const Block own = group_of(now, group);
      const int64_t next_group = (group + 1) % groups;
      const Block after = group_of(next_group > 0 ? now : next, next_group);
      Lookahead ahead(packs_left && !after.is_first ? packed_left(after, next_group) : left_of(after),
                      matmul_.c.row_slice(after.rows).col_slice(after.cols),
                      next_right.row_slice(share(next_right.rows, groups, group)));
      float* packed = packs_left ? packed_left(now, group).row(0) : nullptr;
      if (packs_left && now.is_first) pack_left(left_of(own), packed);
      run_group(own, packed, ahead);
    }
  }

  void run_group(const Block& group, const float* packed, Lookahead& ahead) const {
    const auto& [rows, terms, cols, is_first] = group;
    Tile tile{.depth = terms.size(),
              .a_row_step = packed != nullptr ? 1 : matmul_.a.stride,
              .a_depth_step = packed != nullptr ? kStripRows : 1,
              .c_stride = matmul_.c.stride,
              .accumulates = matmul_.accumulates || terms.begin > 0};
    for (int64_t row = rows.begin, strip = 0; row < rows.end; row += kStripRows, ++strip) {
      tile.a =
          packed != nullptr ? packed + strip * strip_floats(terms.size()) : matmul_.a.row(row) + terms.begin;
      for (int64_t col = cols.begin; col < cols.end; col += kPanelCols) {
        tile.b = right_ + (col - cols.begin) * terms.size();
        tile.c = matmul_.c.row(row) + col;
        multiply_any_tile(std::min(kStripRows, rows.end - row), std::min(kPanelCols, cols.end - col), tile,
                          ahead);
      }
    }
  }

  const Matmul& matmul_;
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

void multiply_on_threads(const Matmul& matmul, float* workspace) {
  const Tensor& c = matmul.c;
#pragma omp parallel
  {
    const int64_t thread = omp_get_thread_num();
    const int64_t row_shares = choose_row_shares(c, omp_get_num_threads());
    const int64_t col_shares = omp_get_num_threads() / row_shares;
    const Range rows = intersect(share(c.rows, row_shares, thread / col_shares), {0, c.rows});
    const Range cols = intersect(
        share(ceil_div(c.cols, kPanelCols), col_shares, thread % col_shares).scaled(kPanelCols), {0, c.cols});
    if (!rows.empty() && !cols.empty())
      Rectangle(matmul, rows, cols, workspace + thread * kThreadFloats).run();
  }
}

}  // namespace kerf::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kerf::cpu {

HWY_EXPORT(multiply_on_threads);

void multiply(const Matmul& matmul, float* workspace) {
  HWY_DYNAMIC_DISPATCH(multiply_on_threads)(matmul, workspace);
}

int64_t matmul_workspace_floats() {
  return omp_get_max_threads() * HWY_NAMESPACE::kThreadFloats;
}

}  // namespace kerf::cpu
#endif
