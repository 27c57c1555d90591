#include "tests/support/op_cases.h"

#include "model/position_tables.h"
#include "model/stage.h"
#include "tests/support/configs.h"
#include "tests/support/op_builder.h"

namespace kerf::test {
namespace {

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
  base.build = [=, leaves = base.leaves](DType compute) {
    return compile_stage(
        model_of("layers: 2 width: 20 heads: 4 head_dim: 6 ffn_width: 27 vocab: 19 " + switches),
        {.units = units,
         .micro_batch = 3,
         .seq_len = 11,
         .z_loss = 0.02,
         .compute = compute,
         .backward = backward,
         .is_frozen = is_frozen,
         .context_rank = {.leaves = leaves},
         .balance_loss = 0.3});
  };
  return base;
}

std::vector<OpCase> op_cases() {
  std::vector<OpCase> cases{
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
      {.name = "clamped_swiglu",
       .build = program(9,
                        [](Builder& b) -> Outputs {
                          return {activate(b.graph, b.input(86), {Nonlinearity::clamped_swish, true},
                                           b.vector("bias", 86))};
                        }),
       .input_scale = 6},
      {"swiglu_with_bias", program(3,
                                   [](Builder& b) -> Outputs {
                                     return {activate(b.graph, b.inner(32), kSwiGlu, b.vector("bias", 32))};
                                   })},
      swiglu_case("swiglu", 43, 1),
      swiglu_case("swiglu_wide", 2104, 1),
      swiglu_case("swiglu_saturated", 32, 60),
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
  for (const auto& more : {attention_cases(), expert_cases(), exact_cases()})
    cases.insert(cases.end(), more.begin(), more.end());
  return cases;
}

OpCase op_case_named(const std::string& name) {
  const std::vector<OpCase> cases = op_cases();
  return cases.at(std::ranges::find(cases, name, &OpCase::name) - cases.begin());
}

}  // namespace kerf::test
