#include "worker/kernels/cpu/matmul/matmul.h"

#include <omp.h>

#include <utility>
#include <vector>

#include "worker/kernels/cpu/matmul/shares.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/kernels/cpu/matmul/matmul.cpp"
#include <hwy/foreach_target.h>
#include "model/graph/cpu_workspace.h"
#include "worker/kernels/cpu/matmul/packed_tiles-inl.h"
// clang-format on

// Each thread makes a rectangle of c on its own, with no barrier. In a sweep it packs a block of b into its
// second-level cache, and takes all its rows of a past that, while the next block is fetched from memory.
HWY_BEFORE_NAMESPACE();
namespace kerf::cpu::HWY_NAMESPACE {

constexpr int64_t kGroupRows = 48;  // whole strips of any tile
constexpr int64_t kMostPackedRows = 22 * kGroupRows;
constexpr int64_t kMostDepth = 512;  // this alone decides the bits
constexpr int64_t kGroupFloats = kGroupRows / 4 * strip_floats(kMostDepth, 4);
constexpr int64_t kPackedFloats = kMostBlockFloats + kMostPackedRows / kGroupRows * kGroupFloats;
constexpr int64_t kMostPartialFloats = 1 << 17;
static_assert(kPackedFloats + kMostPartialFloats == kMatmulThreadFloats);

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

// The terms that a sweep takes, and if c is wide, the sizes of the leaves that they are.
struct Stretch {
  Range terms;
  std::vector<int64_t> leaves;
};

// A long leaf counts as several.
std::vector<Stretch> stretches_of(const Matmul& matmul) {
  std::vector<Stretch> stretches;
  const bool is_wide = !matmul.leaves.empty();
  for (int64_t leaf = 0, begin = 0; begin < matmul.depth(); ++leaf) {
    const int64_t end = is_wide ? matmul.leaves[leaf] : matmul.depth();
    const Parts parts({std::exchange(begin, end), end}, kMostDepth, 16);
    for (int64_t index = 0; index < parts.count(); ++index) {
      const Range terms = parts[index];
      if (!is_wide || stretches.empty() || terms.end - stretches.back().terms.begin > kMostDepth)
        stretches.push_back({terms});
      stretches.back().terms.end = terms.end;
      if (is_wide) stretches.back().leaves.push_back(terms.size());
    }
  }
  return stretches;
}

int64_t longest_of(std::span<const Stretch> stretches) {
  int64_t longest = 1;
  for (const Stretch& stretch : stretches) longest = std::max(longest, stretch.terms.size());
  return longest;
}

// Its bytes, for any type.
Tensor as_floats(const Tensor& c) {
  const int64_t each = size_of(c.dtype) / size_of(DType::float32);
  return {c.data, DType::float32, c.rows, c.cols * each, c.stride * each};
}

class Sweeps {
 public:
  Sweeps(const Matmul& matmul, std::span<const Stretch> stretches, const Blocking& blocking, Range cols,
         float* workspace)
      : matmul_(matmul),
        tile_(kTiles.at(blocking.tile)),
        packs_left_(blocking.packs_left && matmul.a_form == Form::transposed),
        stretches_(stretches),
        cols_(cols,
              std::max<int64_t>(1, blocking.block_floats / longest_of(stretches) / tile_.panel_cols) *
                  tile_.panel_cols,
              tile_.panel_cols),
        right_(workspace),
        left_(workspace + kMostBlockFloats) {}

  int64_t count() const { return std::ssize(stretches_) * cols_.count(); }

  void run_whole(const Rectangle& whole, Share& own) const {
    const Parts parts(whole.rows, kMostPackedRows, kGroupRows);
    for (int64_t index = 0; index < parts.count(); ++index)
      run({{parts[index], whole.cols}, 0, count()}, own);
  }

  void run(const Share::Work& work, Share& own) const {
    own.open(work);
    Range rows = work.part.rows;
    for (int64_t sweep = work.sweep; sweep < count(); ++sweep)
      rows.end = run_sweep(sweep, rows, sweep == work.sweep, own);
  }

 private:
  struct Block {
    Range terms, cols;
    bool is_first = false;  // with these terms
    std::span<const int64_t> leaves;
  };

  Block block_at(int64_t sweep) const {
    if (sweep == count()) return {};
    const Stretch& stretch = stretches_[sweep / cols_.count()];
    return {stretch.terms, cols_[sweep % cols_.count()], sweep % cols_.count() == 0, stretch.leaves};
  }

  // Groups are kept only if a later sweep will use them.
  Tensor packed_left(int64_t group, Range terms) const {
    const int64_t floats = kGroupRows / tile_.strip_rows * strip_floats(terms.size(), tile_.strip_rows);
    return Tensor::dense(left_ + (cols_.count() > 1 ? group : 0) * floats, DType::float32, 1, floats);
  }

  // Returns where the rows end, now that some may have been stolen.
  int64_t run_sweep(int64_t sweep, Range rows, bool is_start, Share& own) const {
    const Block now = block_at(sweep);
    const Block next = block_at(sweep + 1);
    const Tensor next_right = matmul_.right_of(next.terms, next.cols);
    tile_.pack_right(matmul_.b_form, matmul_.right_of(now.terms, now.cols), right_);
    const int64_t groups = ceil_div(rows.size(), kGroupRows);
    const auto rows_of = [&](int64_t group) {
      return block(rows.size(), kGroupRows, group).shifted(rows.begin);
    };
    const auto is_packed = [&](int64_t index) {
      return packs_left_ && !block_at(index).is_first && (!is_start || index != sweep);
    };
    int64_t done = rows.begin;
    for (int64_t group = 0;; ++group) {
      Range claimed = own.claim(kGroupRows / 2);
      if (claimed.empty()) return done;
      const int64_t next_group = (group + 1) % groups;
      const Block& after = next_group > 0 ? now : next;
      Lookahead ahead(is_packed(sweep + (next_group > 0 ? 0 : 1))
                          ? packed_left(next_group, after.terms)
                          : matmul_.left_of(rows_of(next_group), after.terms),
                      as_floats(matmul_.c.row_slice(rows_of(next_group)).col_slice(after.cols)),
                      next_right.row_slice(share(next_right.rows, groups, group)));
      float* packed = packs_left_ ? packed_left(group, now.terms).row(0) : nullptr;
      if (packs_left_ && !is_packed(sweep))
        tile_.pack_left(matmul_.left_of(rows_of(group), now.terms), packed);
      run_rows(claimed, now, packed, ahead);
      done = claimed.end;
      claimed = own.claim(kGroupRows / 2);
      if (claimed.empty()) return done;
      if (packs_left_) packed += packed_left(group, now.terms).cols / 2;
      run_rows(claimed, now, packed, ahead);
      done = claimed.end;
    }
  }

  void run_rows(Range rows, const Block& part, const float* packed, Lookahead& ahead) const {
    const auto& [terms, cols, is_first, leaves] = part;
    const Tensor c = as_floats(matmul_.c.col_slice(cols));
    const int64_t strip_rows = tile_.strip_rows;
    const bool is_plain = matmul_.a_form == Form::plain;
    Tile tile{.depth = terms.size(),
              .a_row_step = is_plain ? matmul_.a.stride : 1,
              .a_depth_step = is_plain ? 1 : (packs_left_ ? strip_rows : matmul_.a.stride),
              .b = right_,
              .c_stride = c.stride,
              .accumulates = matmul_.accumulates || terms.begin > 0,
              .leaves = leaves,
              .units_in_one = matmul_.units_in_one};
    for (int64_t row = rows.begin, strip = 0; row < rows.end; row += strip_rows, ++strip) {
      tile.a = packs_left_ ? packed + strip * strip_floats(terms.size(), strip_rows)
                           : matmul_.left_of({row, rows.end}, terms).row(0);
      tile.c = c.row(row);
      tile_.multiply_strip(std::min(strip_rows, rows.end - row), cols.size(), tile, ahead);
    }
  }

  const Matmul& matmul_;
  const TileKernels& tile_;
  bool packs_left_;
  std::span<const Stretch> stretches_;
  Parts cols_;
  float* right_;
  float* left_;
};

// In each wave a thread makes the whole of c for one part of the terms, and then all add those up in order.
void multiply_by_depth(const Matmul& matmul, const Blocking& blocking, float* workspace) {
  const Tensor& c = matmul.c;
  const std::vector<Stretch> stretches = stretches_of(matmul);
  const auto partial_of = [&](int64_t thread) {
    return Tensor::dense(workspace + thread * kMatmulThreadFloats + kPackedFloats, DType::float32, c.rows,
                         c.cols);
  };
#pragma omp parallel
  for (int64_t first = 0; first < std::ssize(stretches); first += omp_get_num_threads()) {
    const int64_t thread = omp_get_thread_num();
    const int64_t parts = std::min<int64_t>(omp_get_num_threads(), std::ssize(stretches) - first);
    if (thread < parts) {
      const Range own = stretches[first + thread].terms;
      const Matmul part{matmul.a_form, matmul.left_of({0, c.rows}, own), matmul.b_form,
                        matmul.right_of(own, {0, c.cols}), partial_of(thread)};
      Share alone;
      const Stretch all{{0, own.size()}};
      Sweeps(part, std::span(&all, 1), blocking, {0, c.cols}, workspace + thread * kMatmulThreadFloats)
          .run_whole({{0, c.rows}, {0, c.cols}}, alone);
    }
#pragma omp barrier
#pragma omp for
    for (int64_t row = 0; row < c.rows; ++row) {
      float* out = c.row(row);
      for (int64_t index = 0; index < parts; ++index) {
        const float* in = partial_of(index).row(row);
        const float* earlier = matmul.accumulates || first + index > 0 ? out : nullptr;
        for_each_part(c.cols, [&](auto part) HWY_ATTR {
          part.store(part.load(in) + load_or(part, earlier, -0.0F), out);
        });
      }
    }
  }
}

void multiply_on_threads(const Matmul& matmul, const Blocking& blocking, float* workspace) {
  if (blocking.split == Split::depth && matmul.leaves.empty() && matmul.c.size() <= kMostPartialFloats &&
      matmul.depth() > kMostDepth)
    return multiply_by_depth(matmul, blocking, workspace);
  const TileKernels& tile = kTiles.at(blocking.tile);
  const std::vector<Stretch> stretches = stretches_of(matmul);
  std::vector<Share> shares(omp_get_max_threads());
#pragma omp parallel
  {
    const int64_t thread = omp_get_thread_num();
    const auto sweeps_over = [&](Range cols) {
      return Sweeps(matmul, stretches, blocking, cols, workspace + thread * kMatmulThreadFloats);
    };
    const auto [rows, cols] =
        first_rectangle({{0, matmul.c.rows}, {0, matmul.c.cols}}, tile.strip_rows, tile.panel_cols,
                        blocking.split == Split::rows, omp_get_num_threads(), thread);
    if (!rows.empty() && !cols.empty()) sweeps_over(cols).run_whole({rows, cols}, shares[thread]);
    while (const auto work = Share::steal(shares, thread, tile.strip_rows))
      sweeps_over(work->part.cols).run(*work, shares[thread]);
  }
}

int count_tiles() {
  return kTiles.size();
}

}  // namespace kerf::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kerf::cpu {

HWY_EXPORT(multiply_on_threads);
HWY_EXPORT(count_tiles);

int register_tiles() {
  return HWY_DYNAMIC_DISPATCH(count_tiles)();
}

void multiply(const Matmul& matmul, const Blocking& blocking, float* workspace) {
  HWY_DYNAMIC_DISPATCH(multiply_on_threads)(matmul, blocking, workspace);
}

}  // namespace kerf::cpu
#endif
