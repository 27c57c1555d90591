#include "model/graph/ops/mixture.h"
#include "tests/support/op_builder.h"

namespace kerf::test {
namespace {

struct MixtureCase {
  int64_t sequences = 3;
  int64_t width = 24;
  int64_t inner = 16;
  int64_t experts = 5;
  RouterKind router{.per_token = 2, .renormalizes = true};
  ActivationKind activation = kSwiGlu;
  bool has_biases = false;
  std::vector<float> choice_bias;
  float balance = 0;
  double headroom = 1.5;
};

Router router_for(Builder& b, const MixtureCase& with, int64_t seq_len) {
  Router router{.weight = b.matrix(with.experts, with.width, Placement::shared, "router"),
                .kind = with.router,
                .rows = b.graph.tokens(),
                .seq_len = seq_len,
                .balance = with.balance};
  if (with.has_biases) router.bias = b.vector("router_bias", with.experts, Placement::shared);
  if (with.balance > 0) router.loads = b.graph.expert_loads(1, with.experts);
  if (!with.choice_bias.empty()) {
    router.choice_bias = b.graph.constant(
        "choice_bias", with.experts, 1,
        [bias = with.choice_bias](std::span<float> out) { std::ranges::copy(bias, out.begin()); });
  }
  return router;
}

OpCase mixture_case(OpCase base, const MixtureCase& with) {
  base.build = program(with.sequences * base.seq_len, [with, seq_len = base.seq_len](Builder& b) -> Outputs {
    const int64_t first_rows = with.experts * with.inner * (with.activation.gated ? 2 : 1);
    const int64_t last_rows = with.experts * with.width;
    const ValueId x = b.input(with.width, Placement::shared);
    const Experts experts{
        .in = b.matrix(first_rows, with.width, Placement::split_rows, "in"),
        .in_bias = with.has_biases ? b.vector("in_bias", first_rows, Placement::split_rows) : kNoValue,
        .down = b.matrix(last_rows, with.inner, Placement::split_columns, "down"),
        .down_bias = with.has_biases ? b.vector("down_bias", last_rows, Placement::shared) : kNoValue,
        .activation = with.activation,
        .count = with.experts,
        .headroom = with.headroom};
    return {mix_experts(b.graph, x, route(b.graph, x, router_for(b, with, seq_len)), experts)};
  });
  return base;
}

}  // namespace

std::vector<OpCase> expert_cases() {
  return {
      mixture_case({.name = "experts", .seq_len = 9}, {}),
      mixture_case({.name = "experts_balanced", .seq_len = 13, .fills_batch = false},
                   {.sequences = 4, .router = {.per_token = 3}, .balance = 20}),
      mixture_case(
          {.name = "experts_odd_with_biases", .seq_len = 11, .input_scale = 3},
          {.width = 13, .inner = 21, .activation = {Nonlinearity::clamped_swish, true}, .has_biases = true}),
      mixture_case({.name = "experts_of_several_tiles", .seq_len = 110, .input_scale = 0.3},
                   {.width = 136, .inner = 72, .experts = 3}),
      mixture_case({.name = "experts_mostly_unused", .seq_len = 4}, {.width = 8,
                                                                     .inner = 8,
                                                                     .experts = 300,
                                                                     .router = {.per_token = 8},
                                                                     .activation = {Nonlinearity::gelu}}),
      mixture_case({.name = "experts_of_many_tokens", .seq_len = 700},
                   {.width = 8, .inner = 4, .has_biases = true, .balance = 300}),
      mixture_case(
          {.name = "experts_in_groups", .seq_len = 15},
          {.experts = 12, .router = {.per_token = 3, .scale = 2, .groups = 4, .groups_per_token = 2}}),
      mixture_case({.name = "experts_in_groups_by_two_best", .seq_len = 15},
                   {.experts = 9,
                    .router = {4, true, true, 2.5F, 3, 2, true},
                    .choice_bias = {0.1F, -0.2F, 0, 0.3F, -1.5F, 0.05F, 0, 0.2F, -0.1F},
                    .balance = 20}),
      mixture_case({.name = "experts_in_many_rounds", .seq_len = 20, .fills_batch = false},
                   {.has_biases = true, .headroom = 0.15}),
      // Every token goes to one expert.
      mixture_case({.name = "experts_collapsed", .seq_len = 50}, {.router = {.is_sigmoid = true},
                                                                  .has_biases = true,
                                                                  .choice_bias = {0, 0, 0, 2, 0},
                                                                  .balance = 20}),
      mixture_case({.name = "experts_lone_and_gated", .seq_len = 7},
                   {.experts = 1, .router = {.is_sigmoid = true}}),
      // These choose every expert, since in bf16 rounding would change some choices.
      model_case({.name = "model_gpt_oss"},
                 "preset: PRESET_GPT_OSS kv_heads: 2 window: 5 experts: 6 experts_per_token: 6"),
      model_case({.name = "model_shared_experts", .fills_batch = false},
                 "preset: PRESET_QWEN2_MOE experts: 2 experts_per_token: 2 dense_layers: 1"),
  };
}

}  // namespace kerf::test
