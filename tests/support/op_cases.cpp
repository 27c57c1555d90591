#include "tests/support/op_cases.h"

#include <cmath>

#include "model/graph/gradients.h"
#include "model/position_tables.h"
#include "model/stage.h"
#include "tests/support/configs.h"

namespace kerf::test {
namespace {

struct Builder {
  Graph graph;
  std::vector<ValueId> inputs;

  ValueId input(int64_t cols, Placement placement = Placement::same) {
    return inputs.emplace_back(graph.activation("x" + std::to_string(inputs.size()), cols, placement));
  }
  ValueId matrix(int64_t rows, int64_t cols, Placement placement) {
    const LogicalTensor tensor{"matrix", {rows, cols}};
    return graph.parameter(Parameter::of(tensor, tensor.whole(), placement));
  }
  ValueId vector(const std::string& name, int64_t size, Placement placement = Placement::same) {
    const LogicalTensor tensor{name, {size}};
    return graph.parameter(Parameter::of(tensor, tensor.whole(), placement));
  }
  // An input whose gradient is a copy. Unlike a port, the op under test may overwrite it and its gradient.
  ValueId inner(int64_t cols) { return add(graph, {input(cols), input(cols)}); }
  ValueId positions() { return graph.batch_input("positions", BatchColumns::kPosition); }
  ValueId noise() { return graph.batch_input("noise", BatchColumns::kNoise); }
  Terms all_terms(int64_t width) {
    return {input(width), inner(width), vector("branch_bias", width), 1.5, Dropout::at("site", 0.3), noise()};
  }
};

using Outputs = std::vector<ValueId>;

std::function<Program(DType)> program(int64_t tokens, const std::function<Outputs(Builder&)>& body,
                                      bool training = true) {
  return [=](DType compute) {
    Builder builder{Graph(tokens, {}, training, compute)};
    Outputs outputs = body(builder);
    return compile(std::move(builder.graph), builder.inputs, std::move(outputs));
  };
}

OpCase embed_case(const std::string& name, int64_t first_id, int64_t rows, int64_t width,
                  int64_t tokens = 40) {
  return {
      .name = name,
      .build = program(tokens,
                       [=](Builder& b) -> Outputs {
                         const ValueId ids = b.graph.batch_input("ids", BatchColumns::kToken);
                         return {embed(b.graph, ids, b.matrix(rows, width, Placement::split_rows), first_id)};
                       }),
      .vocab = 13};
}

OpCase linear_case(const std::string& name, int64_t tokens, int64_t in, int64_t out) {
  return {name, program(tokens, [=](Builder& b) -> Outputs {
            return {linear(b.graph, b.input(in, Placement::shared), b.matrix(out, in, Placement::split_rows),
                           "y")};
          })};
}

struct NormCase {
  int64_t tokens;
  int64_t width;       // of a group
  int64_t gains = -1;  // -1: one a column
  bool centred = false;
  bool has_bias = false;
  int64_t groups = 1;

  NormKind kind(Builder& b) const {
    return {gains == 0 ? kNoValue : b.vector("gain", gains < 0 ? width : gains),
            has_bias ? b.vector("bias", width) : kNoValue, 1e-3F, centred, groups};
  }
};

OpCase norm_case(const std::string& name, const NormCase& wanted, double input_scale = 1) {
  const auto body = [=](Builder& b) -> Outputs {
    return {norm(b.graph, b.input(wanted.groups * wanted.width), wanted.kind(b))};
  };
  return {.name = name, .build = program(wanted.tokens, body), .input_scale = input_scale};
}

OpCase residual_norm_case(const std::string& name, const NormCase& wanted) {
  return {name, program(wanted.tokens, [=](Builder& b) -> Outputs {
            const Terms terms = wanted.has_bias ? b.all_terms(wanted.width)
                                                : Terms{b.input(wanted.width), b.inner(wanted.width)};
            const auto [sum, normed] = add_and_norm(b.graph, terms, wanted.kind(b));
            return {sum, normed};
          })};
}

OpCase split_norm_case(const std::string& name, int64_t width, Range counted) {
  return {name, program(37, [=](Builder& b) -> Outputs {
            const ValueId x = b.input(width, Placement::split_columns);
            return {norm_across_ranks(b.graph, x, b.vector("gain", width, Placement::split_rows), 1e-3F,
                                      {2 * width, counted})};
          })};
}

OpCase rope_case(const std::string& name, const RopeShape& shape, int dims, int64_t other_heads) {
  const auto body = [=](Builder& b) -> Outputs {
    const auto config = from_text<proto::RopeConfig>(fmt::format("base: 100 dims: {}", dims));
    const int64_t cols = (shape.heads + other_heads) * shape.head_dim;
    const ValueId angles = rope_angles(b.graph, 9, config);
    // Beside its input, and then over it.
    return {rope(b.graph, b.input(cols), b.positions(), angles, shape),
            add(b.graph, {.branch = rope(b.graph, b.inner(cols), b.positions(), angles, shape), .scale = 2})};
  };
  return {.name = name, .build = program(18, body), .seq_len = 9};
}

OpCase join_case(const std::string& name, int64_t heads, int64_t own, int64_t common) {
  return {name, program(9, [=](Builder& b) -> Outputs {
            const ValueId split = b.input(heads * own, Placement::split_columns);
            return {join_heads(b.graph, split, b.input(common, Placement::shared), heads)};
          })};
}

constexpr ActivationKind kSwiGlu{Nonlinearity::swish, true};

OpCase swiglu_case(const std::string& name, int64_t width, double input_scale) {
  return {.name = name,
          .build = program(
              7, [=](Builder& b) -> Outputs { return {activate(b.graph, b.inner(2 * width), kSwiGlu)}; }),
          .input_scale = input_scale};
}

// Gated and not, one of the two with a bias.
OpCase activation_case(const std::string& name, Nonlinearity function, double input_scale = 1.5) {
  constexpr int64_t kWidth = 43;
  const auto body = [=](Builder& b) {
    Outputs outputs;
    for (const int parts : {1, 2}) {
      const ValueId bias =
          (static_cast<int>(function) + parts) % 2 == 0 ? b.vector("bias", parts * kWidth) : kNoValue;
      outputs.push_back(activate(b.graph, b.input(parts * kWidth), {function, parts == 2}, bias));
    }
    return outputs;
  };
  return {.name = name, .build = program(9, body), .input_scale = input_scale};
}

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
};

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
    Outputs outputs{attention(b.graph, {x[0], x[1], x[2], visible, shape, bias_of(b, heads, with),
                                        shape.dropout ? b.noise() : kNoValue})};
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
                             b.graph.activation("y", heads.size() * shape.value_dim, Placement::same)};
    b.graph.emit(op);
    b.graph.emit(KvCacheWrite{op.k, op.positions, op.key_cache});
    b.graph.emit(KvCacheWrite{op.v, op.positions, op.value_cache});
    return {op.y};
  };
  base.build = program(base.seq_len, body, false);
  return base;
}

OpCase loss_case(OpCase base, int64_t rows, const LossOptions& options, bool has_bias = false,
                 int64_t width = 12) {
  base.build = program(30, [=](Builder& b) -> Outputs {
    LossOptions all = options;
    if (has_bias) all.bias = b.vector("bias", rows, Placement::split_rows);
    output_loss(b.graph, b.input(width, Placement::shared), b.matrix(rows, width, Placement::split_rows),
                all);
    return {};
  });
  return base;
}

}  // namespace

OpCase model_case(OpCase base, const std::string& switches, Range units, const BackwardOptions& backward,
                  const std::function<bool(const Parameter&)>& is_frozen) {
  base.seq_len = 11;
  base.vocab = 19;
  base.build = [=](DType compute) {
    return compile_stage(
        model_of("layers: 2 width: 20 heads: 4 head_dim: 6 ffn_width: 27 vocab: 19 " + switches),
        {.units = units,
         .micro_batch = 3,
         .seq_len = 11,
         .z_loss = 0.02,
         .compute = compute,
         .backward = backward,
         .is_frozen = is_frozen});
  };
  return base;
}

std::vector<OpCase> op_cases() {
  return {
      embed_case("embed", 0, 13, 40),
      embed_case("embed_slice", 4, 5, 7),
      embed_case("embed_wide", 0, 13, 2100),
      embed_case("embed_frequent_tokens", 0, 13, 9, 1500),
      embed_case("embed_long_slice", 3, 8, 2, 8300),
      linear_case("linear_odd_inputs", 40, 13, 24),
      linear_case("linear_odd_outputs", 33, 16, 21),
      linear_case("linear_single", 1, 1, 1),
      linear_case("linear_odd", 13, 7, 29),
      linear_case("linear_large", 150, 136, 200),
      {"linear_by_head", program(7,
                                 [](Builder& b) -> Outputs {
                                   return {linear_by_head(b.graph, b.input(18, Placement::split_columns),
                                                          b.matrix(5, 6, Placement::shared), "y")};
                                 })},
      {"add_everything", program(70, [](Builder& b) -> Outputs { return {add(b.graph, b.all_terms(301))}; })},
      {"add_aligned", program(1100, [](Builder& b) -> Outputs { return {add(b.graph, b.all_terms(16))}; })},
      {"add_wide", program(2, [](Builder& b) -> Outputs { return {add(b.graph, b.all_terms(2100))}; })},
      {"broadcast", program(5,
                            [](Builder& b) -> Outputs {
                              const ValueId x = b.inner(3);
                              return {x, broadcast(b.graph, b.vector("row", 21), x)};
                            })},
      norm_case("norm_narrow", {3, 3}),
      norm_case("norm_blocks", {75, 72}),
      norm_case("norm_wide", {2, 2100}),
      norm_case("norm_many_tokens", {1100, 8}),
      norm_case("norm_near_eps", {5, 37}, 0.03),
      norm_case("norm_layer", {.tokens = 40, .width = 301, .centred = true, .has_bias = true}),
      norm_case("norm_layer_without_vectors", {.tokens = 6, .width = 24, .gains = 0, .centred = true}),
      norm_case("norm_one_gain", {.tokens = 40, .width = 43, .gains = 1}),
      norm_case("norm_heads", {.tokens = 35, .width = 16, .groups = 5}),
      norm_case("norm_odd_heads", {.tokens = 7, .width = 22, .groups = 3}),
      norm_case("norm_layer_heads",
                {.tokens = 35, .width = 22, .centred = true, .has_bias = true, .groups = 3}),
      norm_case("norm_heads_own_gains",
                {.tokens = 70, .width = 16, .gains = 80, .centred = true, .groups = 5}),
      norm_case("norm_odd_heads_own_gains",
                {.tokens = 7, .width = 22, .gains = 66, .centred = true, .groups = 3}),
      residual_norm_case("residual_norm", {70, 45}),
      residual_norm_case("residual_norm_aligned", {33, 64}),
      residual_norm_case("residual_layer_norm",
                         {.tokens = 70, .width = 45, .centred = true, .has_bias = true}),
      split_norm_case("split_norm", 48, {0, 48}),
      split_norm_case("split_norm_with_copies", 44, {22, 44}),
      split_norm_case("split_norm_of_copies", 12, {12, 12}),
      {"fan_out", program(5,
                          [](Builder& b) -> Outputs {
                            const ValueId x = b.inner(22);
                            return {activate(b.graph, x, kSwiGlu),
                                    activate(b.graph, add(b.graph, {x, x}), kSwiGlu)};
                          })},
      {"fan_out_of_a_part", program(5,
                                    [](Builder& b) -> Outputs {
                                      const Outputs x = split_columns(b.graph, b.input(14), {{6}, {8}});
                                      return {activate(b.graph, x[0], kSwiGlu),
                                              activate(b.graph, x[0], {Nonlinearity::gelu}),
                                              add(b.graph, {.branch = x[1], .bias = b.vector("bias", 8)})};
                                    })},
      rope_case("rope_pair", {3, 2}, 2, 0),
      rope_case("rope_odd", {3, 22}, 22, 1),
      rope_case("rope_wide", {2, 64}, 64, 2),
      rope_case("rope_partial", {3, 21}, 10, 1),
      rope_case("rope_adjacent", {2, 64, 0, true}, 32, 1),
      rope_case("rope_adjacent_at_the_end", {3, 25, 7, true}, 18, 0),
      join_case("join_heads", 3, 16, 8),
      join_case("join_odd_heads", 5, 7, 10),
      activation_case("identity", Nonlinearity::identity),
      activation_case("sigmoid", Nonlinearity::sigmoid),
      activation_case("relu", Nonlinearity::relu),
      activation_case("relu2", Nonlinearity::relu2),
      activation_case("gelu", Nonlinearity::gelu),
      activation_case("gelu_tanh", Nonlinearity::gelu_tanh),
      activation_case("swish", Nonlinearity::swish),
      activation_case("elu", Nonlinearity::elu),
      activation_case("selu", Nonlinearity::selu),
      activation_case("gelu_saturated", Nonlinearity::gelu, 40),
      activation_case("gelu_tanh_saturated", Nonlinearity::gelu_tanh, 40),
      activation_case("selu_saturated", Nonlinearity::selu, 40),
      {"swiglu_with_bias", program(3,
                                   [](Builder& b) -> Outputs {
                                     return {activate(b.graph, b.inner(32), kSwiGlu, b.vector("bias", 32))};
                                   })},
      swiglu_case("swiglu", 43, 1),
      swiglu_case("swiglu_wide", 2104, 1),
      swiglu_case("swiglu_saturated", 32, 60),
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
      loss_case({.name = "loss_capped_with_bias", .vocab = 45, .input_scale = 3}, 45,
                {.chunk_tokens = 16, .z_loss = 0.05F, .cap = 2}, true),
      loss_case({.name = "loss", .vocab = 37}, 37, {.chunk_tokens = 30}),
      loss_case({.name = "loss_odd_vocabulary_alone", .vocab = 19}, 19, {.chunk_tokens = 30}, true, 16),
      loss_case({.name = "loss_chunks_z", .vocab = 1100}, 1100, {.chunk_tokens = 8, .z_loss = 0.05F}),
      loss_case({.name = "loss_large_vocabulary", .vocab = 4201}, 4201, {.chunk_tokens = 30}),
      loss_case({.name = "loss_slice", .vocab = 20}, 6, {.first_id = 9, .chunk_tokens = 16, .z_loss = 0.05F}),
      loss_case({.name = "loss_peaked", .vocab = 24, .input_scale = 40}, 24, {.chunk_tokens = 30}),
      loss_case({.name = "loss_short_batch", .seq_len = 15, .vocab = 9, .fills_batch = false}, 9,
                {.chunk_tokens = 6}),
      model_case({.name = "model"}, "kv_heads: 2"),
      model_case({.name = "model_tied_short_batch", .fills_batch = false},
                 "kv_heads: 2 tie_embeddings: true"),
      model_case({.name = "model_middle_stage"}, "kv_heads: 2", {1, 3}),
      model_case({.name = "model_projected_with_dropout"},
                 "preset: PRESET_GPT2 embedding_width: 12 dropout: 0.1"),
      model_case({.name = "model_double_norms"},
                 "preset: PRESET_GEMMA2 kv_heads: 2 window: 4 qk_norm: QK_NORM_ALL logit_cap: 3"),
      model_case({.name = "model_parallel"},
                 "preset: PRESET_PALM bias: true head_bias: true position: POSITION_SHAW shaw_distance: 4"),
      model_case({.name = "model_lora"},
                 "kv_heads: 2 lora {rank: 3 alpha: 2 dropout: 0.2 targets: [LORA_TARGET_Q, LORA_TARGET_V, "
                 "LORA_TARGET_DOWN]}"),
      model_case({.name = "model_lora_fused"},
                 "preset: PRESET_GPT_NEOX lora {rank: 8 alpha: 4 fuse_qkv: true targets: [LORA_TARGET_Q, "
                 "LORA_TARGET_K, LORA_TARGET_UP]}"),
      model_case({.name = "model_latent"},
                 "preset: PRESET_DEEPSEEK q_rank: 9 kv_rank: 8 value_dim: 5 bias: true"),
      model_case(
          {.name = "model_buckets"},
          "preset: PRESET_T5 t5_buckets: 6 t5_distance: 8 score_scale: 0.4 activation: ACTIVATION_SELU"),
  };
}

OpCase op_case_named(const std::string& name) {
  const std::vector<OpCase> cases = op_cases();
  return cases.at(std::ranges::find(cases, name, &OpCase::name) - cases.begin());
}

}  // namespace kerf::test
