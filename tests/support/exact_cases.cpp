#include <numeric>

#include "tests/support/op_builder.h"

namespace kerf::test {
namespace {

// Two matmuls as an MLP has them, on two sequences with these leaves.
OpCase exact_mlp_case(const std::string& name, const std::vector<int64_t>& leaves, int64_t width,
                      int64_t inner, int64_t inner_leaves) {
  const int64_t seq_len = std::accumulate(leaves.begin(), leaves.end(), int64_t{0});
  const auto build = [=](DType compute) {
    Builder b{Graph(2 * seq_len, {}, true, compute, leaves)};
    const auto matrix = [&](const char* site, int64_t rows, int64_t cols, Placement placement) {
      const LogicalTensor tensor{.name = site, .shape = {rows, cols}, .leaves = inner_leaves};
      return b.graph.parameter(Parameter::of(tensor, tensor.whole(), placement));
    };
    ValueId x = redistribute(b.graph, b.input(width), Placement::shared);
    x = linear(b.graph, x, matrix("up", inner, width, Placement::split_rows), "inner");
    x = linear(b.graph, x, matrix("down", width, inner, Placement::split_columns), "outer");
    const ValueId y = redistribute(b.graph, x, Placement::same);
    return compile(std::move(b.graph), b.inputs, {y});
  };
  return {.name = name, .build = build, .seq_len = seq_len, .input_scale = 0.3};
}

}  // namespace

std::vector<OpCase> exact_cases() {
  return {
      exact_mlp_case("exact_matmuls", {30, 29, 29}, 150, 141, 4),
      exact_mlp_case("exact_matmuls_of_long_leaves", {530}, 9, 1100, 2),
      model_case({.name = "exact_model", .fills_batch = false, .leaves = 3},
                 "kv_heads: 2 tie_embeddings: true qk_norm: QK_NORM_ALL"),
      model_case(
          {.name = "exact_model_parallel", .leaves = 2},
          "block: BLOCK_PARALLEL norm: NORM_LAYER bias: true head_bias: true qk_norm: QK_NORM_LAYER_BY_HEAD "
          "embedding_width: 12"),
      model_case({.name = "exact_model_latent_with_lora", .leaves = 2},
                 "preset: PRESET_DEEPSEEK q_rank: 9 kv_rank: 8 lora {rank: 3 alpha: 2 targets: "
                 "[LORA_TARGET_K, LORA_TARGET_V, LORA_TARGET_DOWN]}"),
      model_case({.name = "exact_model_gpt_oss", .leaves = 4},
                 "preset: PRESET_GPT_OSS kv_heads: 2 window: 5 experts: 6 experts_per_token: 6"),
  };
}

}  // namespace kerf::test
