#include <omp.h>

#include <cmath>

#include "worker/kernels/cpu/kernels.h"
#include "worker/kernels/cpu/shared_items.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/kernels/cpu/attention/forward.cpp"
#include <hwy/foreach_target.h>
#include "worker/kernels/cpu/attention/scores-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace kerf::cpu::HWY_NAMESPACE {

// One thread's work on a block of queries: an online softmax, tile by tile.
class ForwardBlock {
 public:
  ForwardBlock(const Attention& op, const Call& call, Carver memory)
      : op_(op),
        call_(call),
        shape_(op.shape),
        queries_(shape_.head_dim, memory),
        outputs_(shape_.value_dim, memory),
        scores_(memory.take(kTileKeys, kPanel)) {}

  // `keys` and `values` are the strand's. With Result::accumulate it goes on from an earlier sweep's y and
  // lse.
  void run(const QueryBlock& block, const HeadVectors& keys, const HeadVectors& values, Result result) {
    const Tensor y = block.part_of(call_[op_.y]);
    const Tensor lse = block.part_of(call_[op_.lse]);
    queries_.load(block.part_of(call_[op_.q]), shape_.scale, keys.packing);
    peaks_.fill(std::numeric_limits<float>::lowest());  // finite: a lane may see nothing in its first tiles
    if (result == Result::overwrite) {
      outputs_.clear();
      sums_.fill(0);
    } else {
      outputs_.load(y, 1);
      sums_.fill(1);
      for (int64_t query = 0; query < y.rows; ++query) peaks_[query] = *lse.row(query);
    }
    for (int64_t first = block.keys.begin; first < block.keys.end; first += kTileKeys) {
      for (int64_t panel = 0; panel < block.panels; ++panel) {
        const Range tile = intersect({first, first + kTileKeys}, block.masks[panel].seen_by_any);
        if (!tile.empty()) meet_panel(ScoreRules(op_, call_, block, panel), panel, tile, keys, values);
      }
    }
    for (int64_t query = 0; query < y.rows; ++query) {
      *lse.row(query) = peaks_[query] + std::log(sums_[query]);
      sums_[query] = 1 / sums_[query];
    }
    outputs_.store(sums_.data(), y);
  }

 private:
  HWY_INLINE void meet_panel(const ScoreRules& rules, int64_t panel, Range tile, const HeadVectors& keys,
                             const HeadVectors& values) {
    const Rows scores = scores_;
    multiply_panel<Result::overwrite>(keys.packing, tile.size(), shape_.head_dim, keys.rows(tile),
                                      queries_.panel(panel), scores);
    rules.shape(tile, scores);
    weigh(tile.size(), panel);
    if (shape_.dropout) {
      rules.for_dropout(tile, [&](int64_t key, Whole half, Vec factors) HWY_ATTR {
        half.store(half.load(scores.row(key)) * factors, scores.row(key));
      });
    }
    if (values.packing == Packing::paired) pair_rows(scores, tile.size(), kPanel, scores);
    multiply_panel<Result::accumulate>(values.packing, shape_.value_dim, tile.size(), values.columns(tile),
                                       scores, outputs_.panel(panel));
  }

  // Turns scores into weights relative to the new peak, and rescales what was summed under the old one.
  HWY_INLINE void weigh(int64_t keys, int64_t panel) {
    constexpr Whole kLow{0};
    constexpr Whole kHigh{kLanes};
    const Rows scores = scores_;
    const Rows outputs = outputs_.panel(panel);
    float* peaks = peaks_.data() + panel * kPanel;
    float* sums = sums_.data() + panel * kPanel;
    Vec low_peak = kLow.load(peaks);
    Vec high_peak = kHigh.load(peaks);
    for (int64_t key = 0; key < keys; ++key) {
      low_peak = hn::Max(low_peak, kLow.load(scores.row(key)));
      high_peak = hn::Max(high_peak, kHigh.load(scores.row(key)));
    }
    const auto weigh_half = [&, value_dim = shape_.value_dim](Whole half, Vec peak) HWY_ATTR {
      Vec sum = splat(0);
      for (int64_t key = 0; key < keys; ++key) {
        const Vec weight = exp_of_negative(half.load(scores.row(key)) - peak);
        half.store(weight, scores.row(key));
        sum = sum + weight;
      }
      const Vec shrink = exp_of_negative(half.load(peaks) - peak);
      for (int64_t i = 0; i < value_dim; ++i) half.store(half.load(outputs.row(i)) * shrink, outputs.row(i));
      half.store(hn::MulAdd(half.load(sums), shrink, sum), sums);
      half.store(peak, peaks);
    };
    weigh_half(kLow, low_peak);
    weigh_half(kHigh, high_peak);
  }

  const Attention& op_;
  const Call& call_;
  AttentionShape shape_;
  Columns queries_;
  Columns outputs_;
  Rows scores_;
  std::array<float, kBlockQueries> peaks_{};
  std::array<float, kBlockQueries> sums_{};
};

void attention_forward(const Attention& op, const Call& call) {
  const AttentionShape& shape = op.shape;
  Carver memory(call.workspace);
  const PackedHeads packed(op, call, memory);
  const int64_t heads = shape.heads.size();
  const int64_t sequences = call[op.q].rows / shape.query_len();
  for (int index = 0; index < shape.sweeps(); ++index) {
    const Sweep sweep = shape.sweep(index);
    const int64_t blocks = QueryBlock::a_head(shape, sweep);
    SharedItems items(sequences * heads * blocks);
#pragma omp parallel
    {
      packed.fill(sweep);
      ForwardBlock work(op, call, Carver(memory.rest() + omp_get_thread_num() * forward_block_floats(shape)));
      items.for_each([&](int64_t item) HWY_ATTR {
        const int64_t sequence = item / blocks / heads;
        const int64_t head = item / blocks % heads;
        // Late blocks see the most keys, so they go first and the threads end together.
        const QueryBlock block(shape, sweep, call[op.visible_keys], sequence, head,
                               blocks - 1 - item % blocks, packed.packing());
        if (block.keys.empty()) return;
        const int64_t kv = sequence * packed.kv_heads() + shape.kv_head_of(head);
        work.run(block, packed.keys(kv).from(block.packed_rows.begin),
                 packed.values(kv).from(block.packed_rows.begin),
                 index == 0 ? Result::overwrite : Result::accumulate);
      });
    }
  }
}

}  // namespace kerf::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kerf::cpu {

HWY_EXPORT(attention_forward);

void run(const Attention& op, const Call& call) {
  HWY_DYNAMIC_DISPATCH(attention_forward)(op, call);
}

}  // namespace kerf::cpu
#endif
