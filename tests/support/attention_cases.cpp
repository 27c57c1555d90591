#include <cmath>

#include "model/position_tables.h"
#include "tests/support/op_builder.h"

namespace kerf::test {
namespace {

// What a case has beyond plain causal attention.
struct Switches {
  int64_t value_dim = 0;  // 0: head_dim
  int64_t window = 0;
  int64_t stride = 0;
  float cap = 0;
  double dropout = 0;
  bool alibi = false;
  int64_t buckets = 0;
  int64_t last_distance = 0;
  int64_t columns_before = 0;  // q, in its row
  bool sinks = false;
};

ValueId sinks_of(Builder& b, Range heads, const Switches& with) {
  return with.sinks ? b.vector("sinks", heads.size(), Placement::split_rows) : kNoValue;
}

AttentionShape shape_of(const OpCase& base, int64_t head_dim, Range heads, int64_t group,
                        const Switches& with) {
  return {.seq_len = base.seq_len,
          .head_dim = head_dim,
          .value_dim = with.value_dim > 0 ? with.value_dim : head_dim,
          .heads = heads,
          .group = group,
          .scale = static_cast<float>(1 / std::sqrt(head_dim)),
          .cap = with.cap,
          .bias_scale = 0.7F,
          .window = with.window,
          .stride = with.stride,
          .dropout = Dropout::at("site", with.dropout),
          .causal = base.document == 0};
}

Outputs split_heads(Builder& b, const AttentionShape& shape, int64_t before = 0) {
  const int64_t q = shape.heads.size() * shape.head_dim;
  const int64_t k = shape.kv_heads().size() * shape.head_dim;
  const int64_t v = shape.kv_heads().size() * shape.value_dim;
  if (before == 0) return split_columns(b.graph, b.input(q + k + v), {{q}, {k}, {v}});
  const int64_t after = round_up(before, 8) - before;  // so that only the start is out of line
  const Outputs x =
      split_columns(b.graph, b.input(before + q + k + v + after), {{before}, {q}, {k}, {v}, {after}});
  return {x[1], x[2], x[3], x[0], x[4]};
}

DistanceBias bias_of(Builder& b, Range heads, const Switches& with) {
  DistanceBias bias;
  if (with.alibi) bias.slopes = alibi_slopes(b.graph, 12, heads);
  if (with.buckets == 0) return bias;
  bias.buckets = logarithmic_buckets(b.graph, with.buckets, with.last_distance);
  bias.by_bucket = b.input(heads.size() * with.buckets);
  return bias;
}

OpCase attention_case(OpCase base, int64_t sequences, int64_t head_dim, Range heads, int64_t group,
                      const Switches& with = {}) {
  const AttentionShape shape = shape_of(base, head_dim, heads, group, with);
  base.build = program(sequences * shape.seq_len, [=](Builder& b) -> Outputs {
    const Outputs x = split_heads(b, shape, with.columns_before);
    const ValueId visible = b.graph.batch_input("visible_keys", BatchColumns::kVisibleKeys);
    Outputs outputs{attention(
        b.graph,
        {x[0], x[1], x[2], visible, shape, bias_of(b, heads, with), shape.dropout ? b.noise() : kNoValue},
        sinks_of(b, heads, with))};
    for (size_t other = 3; other < x.size(); ++other)
      outputs.push_back(add(b.graph, {.branch = x[other], .scale = 2}));
    return outputs;
  });
  return base;
}

OpCase cached_case(OpCase base, int64_t head_dim, Range heads, int64_t group, const Switches& with = {}) {
  const AttentionShape shape = shape_of(base, head_dim, heads, group, with);
  const int64_t rows = with.window > 0 && with.stride == 0 ? with.window : base.first_position + base.seq_len;
  const auto body = [=](Builder& b) -> Outputs {
    const Outputs x = split_heads(b, shape);
    const CachedAttention op{x[0],
                             x[1],
                             x[2],
                             b.positions(),
                             b.graph.cache("keys", rows, b.graph[x[1]].cols),
                             b.graph.cache("values", rows, b.graph[x[2]].cols),
                             shape,
                             bias_of(b, heads, with),
                             b.graph.activation("y", heads.size() * shape.value_dim, Placement::same),
                             sinks_of(b, heads, with)};
    b.graph.emit(op);
    b.graph.emit(KvCacheWrite{op.k, op.positions, op.key_cache});
    b.graph.emit(KvCacheWrite{op.v, op.positions, op.value_cache});
    return {op.y};
  };
  base.build = program(base.seq_len, body, false);
  return base;
}

}  // namespace

std::vector<OpCase> attention_cases() {
  return {
      attention_case({.name = "attention_one_token", .seq_len = 1}, 3, 4, {0, 2}, 1),
      attention_case({.name = "attention_short", .seq_len = 7}, 2, 6, {0, 4}, 2),
      attention_case({.name = "attention_tiles", .seq_len = 203}, 1, 32, {0, 2}, 1),
      attention_case({.name = "attention_whole_blocks", .seq_len = 128}, 2, 64, {0, 1}, 1),
      attention_case({.name = "attention_wide_heads", .seq_len = 40}, 1, 128, {0, 2}, 2),
      attention_case({.name = "attention_widest_heads", .seq_len = 50}, 1, 256, {0, 1}, 1),
      attention_case({.name = "attention_odd_wide_heads", .seq_len = 20}, 1, 150, {0, 1}, 1),
      attention_case({.name = "attention_multi_query", .seq_len = 70}, 1, 18, {0, 5}, 5),
      attention_case({.name = "attention_mid_group", .seq_len = 33}, 2, 8, {2, 7}, 3),
      attention_case({.name = "attention_documents", .seq_len = 260, .document = 130}, 1, 8, {0, 2}, 2),
      attention_case({.name = "attention_tiny_documents", .seq_len = 130, .document = 9}, 1, 8, {0, 1}, 1),
      attention_case(
          {.name = "attention_many_documents", .seq_len = 150, .document = 40, .fills_batch = false}, 5, 8,
          {0, 2}, 2, {.window = 20, .cap = 3}),
      attention_case({.name = "attention_peaked", .seq_len = 110, .input_scale = 5}, 1, 16, {0, 1}, 1),
      attention_case({.name = "attention_short_batch", .seq_len = 70, .fills_batch = false}, 2, 8, {0, 3}, 3),
      attention_case({.name = "attention_window", .seq_len = 230}, 1, 16, {0, 2}, 2, {.window = 70}),
      attention_case({.name = "attention_window_of_two", .seq_len = 70}, 2, 8, {0, 1}, 1, {.window = 2}),
      attention_case({.name = "attention_strided", .seq_len = 257}, 1, 8, {0, 2}, 2,
                     {.window = 5, .stride = 2}),
      attention_case({.name = "attention_long_stride", .seq_len = 100}, 2, 8, {0, 2}, 1,
                     {.window = 20, .stride = 37}),
      attention_case({.name = "attention_capped", .seq_len = 110, .input_scale = 2}, 1, 16, {0, 2}, 1,
                     {.cap = 3}),
      attention_case({.name = "attention_dropout", .seq_len = 110}, 2, 16, {3, 5}, 2, {.dropout = 0.3}),
      attention_case({.name = "attention_alibi", .seq_len = 140}, 1, 8, {6, 10}, 1, {.alibi = true}),
      attention_case({.name = "attention_buckets", .seq_len = 170}, 2, 8, {0, 2}, 2,
                     {.buckets = 9, .last_distance = 40}),
      attention_case({.name = "attention_narrow_values", .seq_len = 70}, 1, 24, {0, 2}, 1, {.value_dim = 16}),
      attention_case({.name = "attention_latent_sizes", .seq_len = 40}, 1, 192, {0, 1}, 1,
                     {.value_dim = 128}),
      attention_case({.name = "attention_wide_values", .seq_len = 35}, 1, 6, {0, 2}, 2, {.value_dim = 150}),
      attention_case({.name = "attention_wide_strided", .seq_len = 41}, 1, 136, {0, 1}, 1,
                     {.window = 3, .stride = 2, .cap = 2, .buckets = 4, .last_distance = 9}),
      attention_case({.name = "attention_capped_window", .seq_len = 70}, 1, 8, {0, 2}, 2,
                     {.window = 33, .cap = 50}),
      attention_case({.name = "attention_unaligned", .seq_len = 9}, 1, 8, {0, 1}, 1, {.columns_before = 3}),
      attention_case({.name = "attention_everything", .seq_len = 215, .document = 200, .fills_batch = false},
                     3, 10, {2, 5}, 3,
                     {.value_dim = 7,
                      .window = 11,
                      .stride = 3,
                      .cap = 2,
                      .dropout = 0.2,
                      .alibi = true,
                      .buckets = 8,
                      .last_distance = 50}),
      cached_case({.name = "cached_prompt", .seq_len = 9}, 16, {0, 2}, 1),
      cached_case({.name = "cached_one_token", .seq_len = 1, .first_position = 300}, 72, {0, 6}, 3,
                  {.value_dim = 64}),
      cached_case({.name = "cached_wide_heads", .seq_len = 2, .first_position = 40}, 576, {0, 2}, 2,
                  {.value_dim = 512}),
      cached_case({.name = "cached_widest_values", .seq_len = 2, .first_position = 260}, 8, {1, 3}, 2,
                  {.value_dim = 530}),
      cached_case({.name = "cached_few_keys_in_reach", .seq_len = 2, .first_position = 400}, 8, {0, 1}, 1,
                  {.window = 1, .stride = 401}),
      cached_case({.name = "cached_window", .seq_len = 12, .first_position = 23}, 6, {0, 4}, 2,
                  {.window = 5}),
      cached_case({.name = "cached_everything", .seq_len = 5, .first_position = 60}, 10, {0, 3}, 3,
                  {.value_dim = 7,
                   .window = 4,
                   .stride = 3,
                   .cap = 2,
                   .alibi = true,
                   .buckets = 8,
                   .last_distance = 30}),
      attention_case({.name = "attention_sinks", .seq_len = 70, .fills_batch = false}, 2, 16, {0, 4}, 2,
                     {.window = 9, .sinks = true}),
      attention_case({.name = "attention_odd_sinks", .seq_len = 33}, 1, 10, {2, 5}, 3,
                     {.value_dim = 43, .window = 4, .stride = 3, .dropout = 0.2, .sinks = true}),
      cached_case({.name = "cached_sinks", .seq_len = 3, .first_position = 300}, 8, {0, 4}, 2,
                  {.sinks = true}),
  };
}

}  // namespace kerf::test
