#include <omp.h>

#include "worker/kernels/cpu/kernels.h"
#include "worker/kernels/cpu/shared_items.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/kernels/cpu/attention/backward.cpp"
#include <hwy/foreach_target.h>
#include "worker/kernels/cpu/attention/scores-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace kerf::cpu::HWY_NAMESPACE {

// One KV head's keys and values, and one worker's sums of their gradients, whose rows are whole panels long.
struct KeysAndValues {
  HeadVectors keys, values;
  Rows d_keys, d_values;

  KeysAndValues from(int64_t row) const {
    return {keys.from(row), values.from(row), d_keys.from(row), d_values.from(row)};
  }
};

// One thread's work on a block of queries. With the weights p = exp(scores - lse), dropout's factors m and
// ds = p (m dy v^T - sum(dy y)): dv += (m p)^T dy, and the bias gets ds. Then, with ds taken back through the
// cap, dk += scale ds^T q and dq = scale ds k.
class BackwardBlock {
 public:
  BackwardBlock(const AttentionGrad& op, const Call& call, Carver memory)
      : op_(op),
        call_(call),
        shape_(op.forward.shape),
        packing_(packing_of(op.forward, call)),
        q_columns_(shape_.head_dim, memory),
        dy_columns_(shape_.value_dim, memory),
        dq_columns_(shape_.head_dim, memory),
        q_rows_(memory.take(kBlockQueries, round_up(shape_.head_dim, kPanel))),
        dy_rows_(memory.take(kBlockQueries, round_up(shape_.value_dim, kPanel))),
        weights_(memory.take(kTileKeys, kBlockQueries)),
        d_scores_(memory.take(kTileKeys, kBlockQueries)),
        cap_slopes_(memory.take(kTileKeys, kPanel)),
        kept_(memory.take(kTileKeys, kPanel)),
        d_buckets_(memory.take(kBlockQueries, call[op.d_by_bucket].cols / shape_.heads.size())) {}

  // `kv` is the strand's. `result` is for the gradients that have a row a query.
  void run(const QueryBlock& block, const KeysAndValues& kv, Result result) {
    load(block);
    std::fill_n(d_buckets_.data, kBlockQueries * d_buckets_.stride, 0.0F);
    for (int64_t first = block.keys.begin; first < block.keys.end; first += kTileKeys) {
      meet_tile(block, {first, first + kTileKeys}, kv);
    }
    std::array<float, kBlockQueries> scales{};
    scales.fill(shape_.scale);
    dq_columns_.store(scales.data(), block.part_of(call_[op_.dq]), result);
    if (op_.d_by_bucket == kNoValue) return;
    const Tensor sums = block.part_of(call_[op_.d_by_bucket]);
    for (int64_t query = 0; query < sums.rows; ++query) {
      const Row out = Row::of(sums, query);
      const Row earlier = result == Result::accumulate ? out : Row{};
      for_each_part(sums.cols, [&](auto part) HWY_ATTR {
        part.store(load_or(part, earlier, 0) + part.load(d_buckets_.row(query)), out);
      });
    }
  }

 private:
  void load(const QueryBlock& block) {
    const Tensor q = block.part_of(call_[op_.forward.q]);
    const Tensor y = block.part_of(call_[op_.forward.y]);
    const Tensor dy = block.part_of(call_[op_.dy]);
    const Tensor lse = block.part_of(call_[op_.forward.lse]);
    q_columns_.load(q, shape_.scale, packing_);
    dy_columns_.load(dy, 1, packing_);
    dq_columns_.clear();
    // Padding is zero, and so adds nothing to any gradient.
    lse_.fill(0);
    overlap_.fill(0);
    if (q.rows < kBlockQueries || q.cols < q_rows_.stride || dy.cols < dy_rows_.stride) {
      for (const Rows rows : {q_rows_, dy_rows_}) std::fill_n(rows.data, kBlockQueries * rows.stride, 0.0F);
    }
    const Vec scale = splat(shape_.scale);
    for (int64_t query = 0; query < q.rows; ++query) {
      Vec overlap = splat(0);
      for_each_part(dy.cols, [&](auto part) HWY_ATTR {
        const Vec d_out = part.load(Row::of(dy, query));
        overlap = hn::MulAdd(d_out, part.load(Row::of(y, query)), overlap);
        part.store(d_out, dy_rows_.row(query));
      });
      for_each_part(q.cols, [&](auto part) HWY_ATTR {
        part.store(part.load(Row::of(q, query)) * scale, q_rows_.row(query));
      });
      overlap_[query] = sum_of(overlap);
      lse_[query] = *lse.row(query);
    }
    if (packing_ == Packing::single) return;
    for (const Rows rows : {q_rows_, dy_rows_}) pair_rows(rows, kBlockQueries, rows.stride, rows);
  }

  void meet_tile(const QueryBlock& block, Range tile, const KeysAndValues& kv) {
    Range common = tile;  // the keys that every panel has scores for
    for (int64_t panel = 0; panel < block.panels; ++panel) {
      const Range keys = intersect(tile, block.masks[panel].seen_by_any);
      common = intersect(common, keys);
      if (!keys.empty())
        meet_panel(ScoreRules(op_.forward, call_, block, panel), panel, keys, keys.begin - tile.begin, kv);
    }
    // Those are summed over the whole block at once, and the rest, on the diagonal, panel by panel.
    add_to_keys(common, tile, {0, block.panels * kPanel}, kv);
    for (int64_t panel = 0; panel < block.panels; ++panel) {
      const Range keys = intersect(tile, block.masks[panel].seen_by_any);
      const Range queries = Range{panel, panel + 1}.scaled(kPanel);
      add_to_keys({keys.begin, std::min(keys.end, common.begin)}, tile, queries, kv);
      add_to_keys({std::max(keys.begin, common.end), keys.end}, tile, queries, kv);
    }
  }

  void meet_panel(const ScoreRules& rules, int64_t panel, Range keys, int64_t tile_row,
                  const KeysAndValues& kv) {
    const Rows weights = weights_.from(tile_row, panel * kPanel);
    const Rows d_scores = d_scores_.from(tile_row, panel * kPanel);
    multiply_panel<Result::overwrite>(packing_, keys.size(), shape_.head_dim, kv.keys.rows(keys),
                                      q_columns_.panel(panel), weights);
    multiply_panel<Result::overwrite>(packing_, keys.size(), shape_.value_dim, kv.values.rows(keys),
                                      dy_columns_.panel(panel), d_scores);
    rules.shape(keys, weights, cap_slopes_);
    const auto multiply = [&](Rows matrix, Rows factors) HWY_ATTR {
      for_halves(keys, [&](int64_t key, Whole half) HWY_ATTR {
        half.store(half.load(matrix.row(key)) * half.load(factors.row(key)), matrix.row(key));
      });
    };
    if (shape_.dropout) {
      rules.for_dropout(keys, [kept = kept_](int64_t key, Whole half, Vec factors)
                                  HWY_ATTR { half.store(factors, kept.row(key)); });
      multiply(d_scores, kept_);
    }
    for (const Whole half : {Whole{0}, Whole{kLanes}}) {
      const Vec lse = half.load(lse_.data() + panel * kPanel);
      const Vec overlap = half.load(overlap_.data() + panel * kPanel);
      for (int64_t key = 0; key < keys.size(); ++key) {
        const Vec weight = exp_of_negative(half.load(weights.row(key)) - lse);
        half.store(weight, weights.row(key));
        half.store(weight * (half.load(d_scores.row(key)) - overlap), d_scores.row(key));
      }
    }
    if (shape_.dropout) multiply(weights, kept_);
    if (op_.d_by_bucket != kNoValue) rules.add_bucket_gradients(keys, d_scores, d_buckets_);
    if (shape_.cap > 0) multiply(d_scores, cap_slopes_);
    Rows by_key = d_scores;
    if (packing_ == Packing::paired) {
      by_key = kept_;
      pair_rows(d_scores, keys.size(), kPanel, by_key);
      // For the sums over queries. They land on this panel's floats, or on those of one that is done.
      pair_columns(weights, keys.size(), weights_.from(tile_row, panel * kPanel / 2));
      pair_columns(d_scores, keys.size(), d_scores_.from(tile_row, panel * kPanel / 2));
    }
    multiply_panel<Result::accumulate>(packing_, shape_.head_dim, keys.size(), kv.keys.columns(keys), by_key,
                                       dq_columns_.panel(panel));
  }

  void add_to_keys(Range keys, Range tile, Range queries, const KeysAndValues& kv) const {
    if (keys.empty()) return;
    const int64_t first = floats_of(queries.begin, packing_);
    const auto add = [&](Rows by_key, Rows by_query, Rows sums) HWY_ATTR {
      for (int64_t col = 0; col < by_query.stride; col += kPanel) {
        multiply_panel<Result::accumulate>(packing_, keys.size(), queries.size(),
                                           plain(by_key.from(keys.begin - tile.begin, first)),
                                           by_query.from(first, col), sums.from(keys.begin, col));
      }
    };
    add(weights_, dy_rows_, kv.d_values);
    add(d_scores_, q_rows_, kv.d_keys);
  }

  const AttentionGrad& op_;
  const Call& call_;
  AttentionShape shape_;
  Packing packing_;
  Columns q_columns_;
  Columns dy_columns_;
  Columns dq_columns_;
  Rows q_rows_;
  Rows dy_rows_;
  Rows weights_;     // [keys of the tile, queries]
  Rows d_scores_;    // likewise
  Rows cap_slopes_;  // [keys, one panel]
  Rows kept_;        // likewise
  Rows d_buckets_;   // [queries, buckets]
  std::array<float, kBlockQueries> lse_{};
  std::array<float, kBlockQueries> overlap_{};
};

// Those rows of out [seq_len, a head] = or += the sum of `workers` packed matrices that follow one another
// from `sums`.
void gather_sums(Rows sums, int64_t workers, int64_t step, const Tensor& out, Range places, Result result) {
  for (int64_t place = places.begin; place < places.end; ++place) {
    const int64_t key = packed_row(place, out.rows, step);
    const Row row = Row::of(out, place);
    const Row earlier = result == Result::accumulate ? row : Row{};
    for_each_part(out.cols, [&](auto part) HWY_ATTR {
      Vec total = load_or(part, earlier, 0);
      for (int64_t worker = 0; worker < workers; ++worker)
        total = total + part.load(sums.row(worker * out.rows + key));
      part.store(total, row);
    });
  }
}

void sweep_backward(const AttentionGrad& op, const Call& call, const Sweep& sweep, Result result) {
  const AttentionShape& shape = op.forward.shape;
  Carver memory(call.workspace);
  const PackedHeads packed(op.forward, call, memory);
  const int64_t workers = call.frame.is_exact() ? 1 : workers_a_head(packed.count(), call.threads);
  const int64_t items = packed.count() * workers;
  const Rows d_keys = memory.take(items * shape.seq_len, round_up(shape.head_dim, kPanel));
  const Rows d_values = memory.take(items * shape.seq_len, round_up(shape.value_dim, kPanel));
  const int64_t blocks = QueryBlock::a_head(shape, sweep);
  // A head's sums are gathered in as many parts as it has workers.
  const auto gather = [&](int64_t item) HWY_ATTR {
    const int64_t index = item / workers;
    const Range tokens = Range{0, 1}.shifted(index / packed.kv_heads()).scaled(shape.seq_len);
    for (const auto& [sums, out] : {std::pair{d_keys, call[op.dk]}, {d_values, call[op.dv]}}) {
      const Range columns = share(out.cols, packed.kv_heads(), index % packed.kv_heads());
      gather_sums(sums.from(index * workers * shape.seq_len), workers, sweep.step,
                  out.row_slice(tokens).col_slice(columns), share(shape.seq_len, workers, item % workers),
                  result);
    }
  };
  const int64_t block_floats = backward_block_floats(shape, call[op.d_by_bucket].cols / shape.heads.size());
  SharedItems shared(items);
#pragma omp parallel
  {
    packed.fill(sweep);
    BackwardBlock work(op, call, Carver(memory.rest() + omp_get_thread_num() * block_floats));
    shared.for_each([&](int64_t item) HWY_ATTR {
      const int64_t index = item / workers;
      const KeysAndValues kv{packed.keys(index), packed.values(index), d_keys.from(item * shape.seq_len),
                             d_values.from(item * shape.seq_len)};
      for (const Rows sums : {kv.d_keys, kv.d_values})
        std::fill_n(sums.data, shape.seq_len * sums.stride, 0.0F);
      const Range heads = shape.heads_of(index % packed.kv_heads());
      for (int64_t turn = item % workers; turn < heads.size() * blocks; turn += workers) {
        const QueryBlock block(shape, sweep, call[op.forward.visible_keys], index / packed.kv_heads(),
                               heads.begin + turn / blocks, turn % blocks, packed.packing());
        if (!block.keys.empty()) work.run(block, kv.from(block.packed_rows.begin), result);
      }
      if (workers == 1) gather(item);
    });
    if (workers > 1) {
#pragma omp barrier
#pragma omp for nowait
      for (int64_t item = 0; item < items; ++item) gather(item);
    }
  }
}

void attention_backward(const AttentionGrad& op, const Call& call) {
  for (int index = 0; index < op.forward.shape.sweeps(); ++index) {
    sweep_backward(op, call, op.forward.shape.sweep(index),
                   index == 0 ? Result::overwrite : Result::accumulate);
  }
}

}  // namespace kerf::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kerf::cpu {

HWY_EXPORT(attention_backward);

void run(const AttentionGrad& op, const Call& call) {
  HWY_DYNAMIC_DISPATCH(attention_backward)(op, call);
}

}  // namespace kerf::cpu
#endif
