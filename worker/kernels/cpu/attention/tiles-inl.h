#if defined(KERF_ATTENTION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KERF_ATTENTION_INL_H
#undef KERF_ATTENTION_INL_H
#else
#define KERF_ATTENTION_INL_H
#endif

#include <limits>
#include <utility>

#include "worker/kernels/cpu/kernels.h"
#include "worker/kernels/cpu/matmul/tile_matmul-inl.h"
#include "worker/kernels/cpu/matmul/transpose-inl.h"
#include "worker/kernels/cpu/processor.h"

// What attention's two passes share. Both meet a block of queries with a tile of keys at a time, and keep
// scores transposed, as [keys, queries]. Each lane is then one query, so the softmax needs no sum across
// lanes, and keys and values are left factors, which need no transposing.
HWY_BEFORE_NAMESPACE();
namespace kerf::cpu::HWY_NAMESPACE {

inline constexpr int64_t kBlockPanels = kBlockQueries / kPanel;
static_assert(kPanel <= kWidestPanel);

// Hands out consecutive parts of a workspace, each on its own cache lines.
class Carver {
 public:
  explicit Carver(float* start) : next_(start) {}

  Rows take(int64_t rows, int64_t cols) {
    return {std::exchange(next_, next_ + floats_for(rows, cols)), cols};
  }
  float* rest() const { return next_; }
  static int64_t floats_for(int64_t rows, int64_t cols) { return round_up(rows * cols, 16); }

 private:
  float* next_;
};

// Where a sweep's packing puts the key at a place in its sequence: strand after strand, so that each is
// dense.
inline int64_t packed_row(int64_t place, int64_t seq_len, int64_t step) {
  return step == 1 ? place : share(seq_len, step, place % step).begin + place / step;
}

// In bf16, tiles are multiplied a pair of terms at a time, where that is faster and every sum has whole
// pairs.
inline Packing packing_of(const Attention& op, const Call& call) {
  const AttentionShape& shape = op.shape;
  const bool is_even = shape.seq_len % 2 == 0 && shape.head_dim % 2 == 0 && shape.value_dim % 2 == 0;
  return call[op.q].dtype == DType::bfloat16 && is_even && shape.sweeps() == 1 && multiplies_pairs_faster()
             ? Packing::paired
             : Packing::single;
}

// Keys or values, as the left factor of a sum over a head's dimensions, and of a sum over keys. Unless terms
// are paired, the two are the same.
struct HeadVectors {
  Rows by_dimension, by_key;
  Packing packing;

  HeadVectors from(int64_t key) const {
    return {by_dimension.from(key), by_key.from(floats_of(key, packing)), packing};
  }
  LeftFactor<false> rows(Range keys) const { return plain(from(keys.begin).by_dimension); }
  LeftFactor<true> columns(Range keys) const { return transposed(from(keys.begin).by_key); }
};

// Keys and values with each head's rows together. In place they lie a whole qkv row apart, which thrashes the
// cache when that is a power of two.
class PackedHeads {
 public:
  PackedHeads(const Attention& op, const Call& call, Carver& memory)
      : shape_(op.shape),
        packing_(packing_of(op, call)),
        k_(call[op.k]),
        v_(call[op.v]),
        keys_(vectors_in(memory.take(count() * shape_.seq_len, shape_.head_dim))),
        values_(vectors_in(memory.take(count() * shape_.seq_len, shape_.value_dim))) {}

  // Packed heads are numbered by sequence, then by KV head.
  int64_t count() const { return k_.rows / shape_.seq_len * kv_heads(); }
  int64_t kv_heads() const { return shape_.kv_heads().size(); }
  Packing packing() const { return packing_; }
  HeadVectors keys(int64_t packed) const { return keys_.from(packed * shape_.seq_len); }
  HeadVectors values(int64_t packed) const { return values_.from(packed * shape_.seq_len); }

  // Every thread of a parallel region calls this.
  void fill(const Sweep& sweep) const {
    const int64_t runs = ceil_div(shape_.seq_len, kBlockQueries);
#pragma omp for
    for (int64_t item = 0; item < k_.rows / shape_.seq_len * runs; ++item) {
      const int64_t sequence = item / runs;
      const Range places = block(shape_.seq_len, kBlockQueries, item % runs);
      for (const auto& [from, to] : {std::pair{k_, keys_}, {v_, values_}}) {
        const int64_t heads = kv_heads();
        const int64_t size = to.by_key.stride;
        for (int64_t place = places.begin; place < places.end; ++place) {
          const Row in = Row::of(from, sequence * shape_.seq_len + place);
          const int64_t row =
              sequence * heads * shape_.seq_len + packed_row(place, shape_.seq_len, sweep.step);
          for (int64_t head = 0; head < heads; ++head)
            pack(in + head * size, from.stride, to, row + head * shape_.seq_len);
        }
      }
    }
  }

 private:
  // Both paired forms fit where the floats would lie.
  HeadVectors vectors_in(Rows floats) const {
    if (packing_ == Packing::single) return {floats, floats, packing_};
    return {{floats.data, floats.stride / 2}, floats.from(count() * shape_.seq_len / 2), packing_};
  }

  // The key before lies `stride` elements earlier.
  static HWY_INLINE void pack(Row in, [[maybe_unused]] int64_t stride, const HeadVectors& to, int64_t row) {
    const int64_t size = to.by_key.stride;
    if (to.packing == Packing::single) return copy_row(in, size, to.by_key.row(row));
    if constexpr (kHasBfloat16) {
      copy_row(in.floats(), size / 2, to.by_dimension.row(row));
      if (row % 2 == 0) return;
      for_each_part(size, [&](auto part) HWY_ATTR {
        part.store(pair_lanes(part.load(in + -stride), part.load(in)), to.by_key.row(row / 2));
      });
    }
  }

  AttentionShape shape_;
  Packing packing_;
  Tensor k_;
  Tensor v_;
  HeadVectors keys_;
  HeadVectors values_;
};

// The keys that a panel of queries sees. Lanes past the sequence's end repeat its last query.
struct PanelMask {
  std::array<float, kPanel> begin;
  std::array<float, kPanel> end;
  Range seen_by_any;
  Range seen_by_all;

  // Sets the scores [keys, kPanel] that are not seen to minus infinity.
  HWY_INLINE void apply(Range keys, Rows scores) const {
    if (seen_by_all.contains(keys)) return;
    for (int64_t key = keys.begin; key < keys.end; ++key) {
      if (seen_by_all.contains(key)) continue;
      float* row = scores.row(key - keys.begin);
      const Vec index = splat(static_cast<float>(key));
      for (const Whole half : {Whole{0}, Whole{kLanes}}) {
        const auto seen = hn::And(index >= half.load(begin.data()), index < half.load(end.data()));
        half.store(hn::IfThenElse(seen, half.load(row), splat(-std::numeric_limits<float>::infinity())), row);
      }
    }
  }
};

// Up to kBlockQueries queries of one strand of one sequence, and one head. Queries and keys count along the
// strand.
struct QueryBlock {
  int64_t step;
  int64_t strand;
  Range packed_rows;  // the strand's, among a packed head's
  Range queries;      // the last block of a shorter strand may have none
  int64_t first_token;
  int64_t head;
  int64_t heads;
  int64_t panels;
  std::array<PanelMask, kBlockPanels> masks;
  Range keys;  // that any of them sees

  static Range nth_block(Range all, int64_t index) {
    return block(all.size(), kBlockQueries, index).shifted(all.begin);
  }
  static int64_t a_strand(const AttentionShape& shape, const Sweep& sweep) {
    return ceil_div(ceil_div(shape.query_len(), sweep.step), kBlockQueries);
  }
  static int64_t a_head(const AttentionShape& shape, const Sweep& sweep) {
    return sweep.step * a_strand(shape, sweep);
  }

  QueryBlock(const AttentionShape& shape, const Sweep& sweep, const Tensor& visible_keys, int64_t sequence,
             int64_t head_index, int64_t index, Packing packing)
      : step(sweep.step),
        strand(index / a_strand(shape, sweep)),
        packed_rows(share(shape.seq_len, step, strand)),
        queries(nth_block({sweep.before(shape.first_query, strand), packed_rows.size()},
                          index % a_strand(shape, sweep))),
        first_token(sequence * shape.query_len() + strand + queries.begin * step - shape.first_query),
        head(head_index),
        heads(shape.heads.size()),
        panels(ceil_div(queries.size(), kPanel)) {
    const auto widen = [](Range& range, Range by) {
      if (by.empty()) return;
      range = range.empty() ? by : Range{std::min(range.begin, by.begin), std::max(range.end, by.end)};
    };
    const Tensor visible = rows_of(visible_keys);
    for (int64_t panel = 0; panel < panels; ++panel) {
      PanelMask& mask = masks[panel];
      mask.seen_by_all = {0, shape.seq_len};
      for (int64_t lane = 0; lane < kPanel; ++lane) {
        const int64_t query = std::min(panel * kPanel + lane, queries.size() - 1);
        const auto* places = visible.row<int32_t>(query);
        const int64_t place = strand + (queries.begin + query) * step;
        // A step that the compiler knows costs no division.
        const Range seen = step == 1 ? Sweep{1, sweep.distances}.keys_for(place, {places[0], places[1]})
                                     : sweep.keys_for(place, {places[0], places[1]});
        mask.begin[lane] = static_cast<float>(seen.begin);
        mask.end[lane] = static_cast<float>(seen.end);
        widen(mask.seen_by_any, seen);
        mask.seen_by_all = intersect(mask.seen_by_all, seen);
      }
      if (Range& any = mask.seen_by_any; packing == Packing::paired)
        any = {any.begin / 2 * 2, round_up(any.end, 2)};
      widen(keys, mask.seen_by_any);
    }
  }

  // The block's rows of a tensor that has one a token; and of those, its head's columns.
  Tensor rows_of(const Tensor& tensor) const {
    Tensor rows = tensor.row_slice(Range{0, queries.size()}.shifted(first_token));
    rows.stride *= step;
    return rows;
  }
  Tensor part_of(const Tensor& tensor) const {
    return rows_of(tensor).col_slice(share(tensor.cols, heads, head));
  }
};

// A block's vectors as columns: for each panel, [head_dim, kPanel].
class Columns {
 public:
  static int64_t floats_for(int64_t head_dim) { return head_dim * kBlockQueries; }

  Columns(int64_t head_dim, Carver& memory)
      : head_dim_(head_dim), rows_(memory.take(head_dim * kBlockPanels, kPanel)) {}

  Rows panel(int64_t index) const { return rows_.from(index * head_dim_); }
  void clear() const { std::fill_n(rows_.data, floats_for(head_dim_), 0.0F); }

  // Columns past the last query are zero.
  HWY_NOINLINE void load(const Tensor& vectors, float scale, Packing packing = Packing::single) const {
    if (vectors.rows < kBlockQueries) clear();
    for_each_column_part(Row::of(vectors, 0), vectors.stride, vectors.rows, head_dim_,
                         [*this, scale](int64_t i, auto queries, Vec values) HWY_ATTR {
                           Whole{queries.at % kPanel}.store(values * splat(scale),
                                                            panel(queries.at / kPanel).row(i));
                         });
    for (int64_t index = 0; packing == Packing::paired && index < kBlockPanels; ++index)
      pair_rows(panel(index), head_dim_, kPanel, panel(index));
  }

  // Each query has its own scale.
  HWY_NOINLINE void store(const float* scales, const Tensor& vectors,
                          Result result = Result::overwrite) const {
    for (int64_t first = 0; first < vectors.rows; first += kPanel) {
      const Row rows = Row::of(vectors, first);
      const int64_t stride = vectors.stride;
      for_each_column_part(panel(first / kPanel).data, kPanel, head_dim_,
                           std::min(kPanel, vectors.rows - first),
                           [=](int64_t query, auto part, Vec values) HWY_ATTR {
                             const Vec scaled = values * splat(scales[first + query]);
                             const Row out = rows + query * stride;
                             part.store(result == Result::accumulate ? part.load(out) + scaled : scaled, out);
                           });
    }
  }

 private:
  int64_t head_dim_;
  Rows rows_;
};

}  // namespace kerf::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
