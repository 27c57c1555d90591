#if defined(KERF_ATTENTION_SCORES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KERF_ATTENTION_SCORES_INL_H
#undef KERF_ATTENTION_SCORES_INL_H
#else
#define KERF_ATTENTION_SCORES_INL_H
#endif

#include "worker/kernels/cpu/attention/tiles-inl.h"
#include "worker/kernels/cpu/functions-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kerf::cpu::HWY_NAMESPACE {

// Calls body(key counted from the range's first, half of the panel) over a matrix [keys, kPanel].
template <class Body>
HWY_INLINE void for_halves(Range keys, const Body& body) {
  for (int64_t key = 0; key < keys.size(); ++key) {
    body(key, Whole{0});
    body(key, Whole{kLanes});
  }
}

// What a layer's switches do to the scores of one panel of a block's queries. Each is a pass over a tile that
// is in cache, and a layer pays only for those that it has. Matrices are [keys, kPanel], from the first of
// `keys`.
class ScoreRules {
 public:
  ScoreRules(const Attention& op, const Call& call, const QueryBlock& block, int64_t panel)
      : op_(op),
        call_(call),
        block_(block),
        mask_(block.masks[panel]),
        queries_(kerf::block(block.queries.size(), kPanel, panel)) {}

  // From scaled dot products to scores. `cap_slopes`, if it has memory, gets the cap's derivative.
  HWY_INLINE void shape(Range keys, Rows scores, Rows cap_slopes = {}) const {
    if (op_.shape.cap > 0) cap(keys, scores, cap_slopes);
    if (op_.bias.slopes != kNoValue) tilt(keys, scores);
    if (op_.bias.by_bucket != kNoValue) add_buckets(keys, scores);
    mask_.apply(keys, scores);
  }

  // Calls body(key, half, dropout's factors).
  template <class Body>
  HWY_INLINE void for_dropout(Range keys, const Body& body) const {
    const Dropout dropout = op_.shape.dropout;
    const Tensor noise = block_.rows_of(call_[op_.noise]).row_slice(queries_);
    std::array<uint32_t, kPanel> row_keys{};
    for (int64_t lane = 0; lane < noise.rows; ++lane)
      row_keys[lane] = dropout.row_key(*noise.row<int32_t>(lane), op_.shape.heads.begin + block_.head);
    for_halves(keys, [&](int64_t key, Whole half) HWY_ATTR {
      const auto place = static_cast<uint32_t>(block_.strand + (keys.begin + key) * block_.step);
      const auto column = hn::Set(Words{}, place * Dropout::kColumnStep);
      body(key, half, dropout_factors(dropout, hn::LoadU(Words{}, row_keys.data() + half.at) + column));
    });
  }

  // `block_sums` is [the block's queries, buckets].
  void add_bucket_gradients(Range keys, Rows d_scores, Rows block_sums) const {
    const Rows sums = block_sums.from(queries_.begin);
    const float scale = op_.shape.bias_scale;
    const Range far = far_keys(keys);
    std::array<float, kPanel> far_sums{};
    for_halves(far, [&](int64_t key, Whole half) HWY_ATTR {
      half.store(half.load(far_sums.data()) + half.load(d_scores.row(key)), far_sums.data());
    });
    for (int64_t lane = 0; lane < queries_.size(); ++lane)
      sums.row(lane)[last_bucket()] += scale * far_sums[lane];
    for_near_pairs({far.end, keys.end}, [&](int64_t key, int64_t lane, int64_t bucket) {
      sums.row(lane)[bucket] += scale * d_scores.row(key - keys.begin)[lane];
    });
  }

 private:
  // The panel's first query, in its strand.
  int64_t first_query() const { return block_.queries.begin + queries_.begin; }

  HWY_NOINLINE void cap(Range keys, Rows scores, Rows slopes) const {
    const Vec cap = splat(op_.shape.cap);
    const Vec inverse = splat(1 / op_.shape.cap);
    for_halves(keys, [&](int64_t key, Whole half) HWY_ATTR {
      const Vec squashed = tanh(half.load(scores.row(key)) * inverse);
      half.store(cap * squashed, scores.row(key));
      if (slopes.data != nullptr) half.store(hn::NegMulAdd(squashed, squashed, splat(1)), slopes.row(key));
    });
  }

  HWY_NOINLINE void tilt(Range keys, Rows scores) const {
    const Vec slope = splat(*call_[op_.bias.slopes].row(block_.head) * static_cast<float>(block_.step));
    const Vec lanes = hn::Iota(Floats{}, 0);
    const int64_t farthest = first_query() - keys.begin;
    for_halves(keys, [&](int64_t key, Whole half) HWY_ATTR {
      const Vec distance = lanes + splat(static_cast<float>(farthest - key + half.at));
      half.store(hn::NegMulAdd(slope, distance, half.load(scores.row(key))), scores.row(key));
    });
  }

  HWY_NOINLINE void add_buckets(Range keys, Rows scores) const {
    const Tensor biases = block_.part_of(call_[op_.bias.by_bucket]).row_slice(queries_);
    const float scale = op_.shape.bias_scale;
    const Range far = far_keys(keys);
    std::array<float, kPanel> far_biases{};
    for (int64_t lane = 0; lane < biases.rows; ++lane)
      far_biases[lane] = scale * Row::of(biases, lane)[last_bucket()];
    for_halves(far, [&](int64_t key, Whole half) HWY_ATTR {
      half.store(half.load(scores.row(key)) + half.load(far_biases.data()), scores.row(key));
    });
    for_near_pairs({far.end, keys.end}, [&](int64_t key, int64_t lane, int64_t bucket) {
      scores.row(key - keys.begin)[lane] += scale * Row::of(biases, lane)[bucket];
    });
  }

  int64_t last_distance() const { return call_[op_.bias.buckets].rows - 1; }
  int64_t last_bucket() const { return static_cast<int64_t>(*call_[op_.bias.buckets].row(last_distance())); }

  // The first of some keys, which lie in the last bucket for all of the panel.
  Range far_keys(Range keys) const {
    return intersect(keys, {0, first_query() - ceil_div(last_distance(), block_.step) + 1});
  }

  // Calls body(key, lane, bucket) for each pair whose key does not come after its query.
  template <class Body>
  HWY_INLINE void for_near_pairs(Range keys, const Body& body) const {
    const float* buckets = call_[op_.bias.buckets].row(0);
    const int64_t last = last_distance();
    const int64_t step = block_.step;
    const int64_t first = first_query();
    for (int64_t key = keys.begin; key < keys.end; ++key) {
      for (int64_t lane = std::max<int64_t>(0, key - first); lane < queries_.size(); ++lane) {
        body(key, lane, static_cast<int64_t>(buckets[std::min((first + lane - key) * step, last)]));
      }
    }
  }

  const Attention& op_;
  const Call& call_;
  const QueryBlock& block_;
  const PanelMask& mask_;
  Range queries_;  // within the block
};

}  // namespace kerf::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
