#include "tests/support/settings.h"

#include <fmt/format.h>

#include <cstdlib>

namespace kerf::test {
namespace {

constexpr const char* kLongRope =
    "longrope model.rope.original_positions=8 model.rope.factor=3 "
    "model.rope.short_factors=[1,1,2] model.rope.long_factors=[1,3,5]";

Words each(const std::string& key, Words values) {
  for (std::string& value : values) value.insert(0, key + "=");
  return values;
}

Words both(const std::string& key) {
  return each(key, {"false", "true"});
}

}  // namespace

std::vector<Factor> all_factors() {
  const Words rope{"model.position=rope"};
  const Words sparse{"model.experts=6"};
  const Words latent{"model.latent=true"};
  const std::string blend = " model.rope.factor=3 model.rope.original_positions=40";
  return {
      // Six heads in two groups: three ranks split a group, and four have uneven heads too.
      {each("parallel.tensor", {"1", "2", "3", "4"})},
      {each("parallel.pipeline", {"1", "2", "3"})},
      {each("parallel.data", {"1", "2", "2 parallel.expert=2"})},
      {each("parallel.context", {"1", "2", "2 parallel.expert=2"})},
      {each("parallel.micro_batch", {"1", "2", "3"})},
      {each("parallel.schedule",
            {"1f1b", "gpipe", "interleaved", "zero_bubble", "zero_bubble parallel.max_deferred=1"})},
      {both("parallel.sequence")},
      {each("parallel.recompute", {"none", "selective", "full"})},
      {{"parallel.shard_optimizer=false", "parallel.shard_optimizer=true", "parallel.shard_weights=true"}},
      {each("parallel.tensor_chunks", {"1", "3"})},
      {both("parallel.overlap")},
      {each("optimizer.kind", {"adamw", "muon optimizer.momentum=0"})},

      {each("model.norm", {"rms", "layer", "scale"})},
      {both("model.norm_bias"), {"model.norm=layer"}},
      {both("model.norm_gain")},
      {each("model.norm_placement", {"pre", "post", "double", "output"})},
      {both("model.final_norm")},
      {each("model.block", {"serial", "serial model.residual_from_norm=true", "parallel",
                            "parallel model.shared_norm=false"})},
      {each("model.activation", {"relu", "relu2", "gelu", "gelu_tanh", "swish", "elu", "selu", "swiglu",
                                 "geglu", "geglu_tanh", "reglu", "glu", "bilinear", "clamped_swiglu"})},
      {each("model.experts", {"0", "6"})},
      {each("model.experts_per_token", {"2", "3 model.expert_width=11"}), sparse},
      {each("model.shared_expert_width", {"0", "13", "13 model.shared_expert_gate=true"}), sparse},
      {each("model.dense_layers", {"0", "1"}), sparse},
      {each("model.router_scores", {"softmax", "sigmoid model.routed_scale=2"}), sparse},
      {both("model.router_bias"), sparse},
      {each("model.choice_bias", {"false", "true train.balance_rate=0.02 train.balance_loss=0.01"}), sparse},
      {both("model.renormalize_scores"), sparse},
      {each("model.expert_groups", {"1", "3", "2 model.group_score=two_best"}), sparse},
      {both("model.qkv_bias")},
      {both("model.attention_out_bias")},
      {both("model.ffn_bias")},
      {both("model.head_bias")},

      {each("model.position", {"rope", "none", "sinusoidal", "learned model.position_offset=2", "alibi",
                               "shaw model.shaw_distance=5", "t5 model.t5_buckets=6 model.t5_distance=14"})},
      {each("model.rope.scaling",
            {"none", "linear model.rope.factor=2", "llama3" + blend, "yarn" + blend, kLongRope}),
       rope},
      {each("model.rope.pairs", {"halves", "adjacent"}), rope},
      {each("model.rope.fraction", {"1", "0.7"}), rope},

      {each("model.kv_heads", {"6", "2", "1"})},
      {both("model.latent")},
      {each("model.q_rank", {"0", "5"}), latent},
      {each("model.value_dim", {"6", "3 model.kv_rank=7"}), latent},
      {each("model.window", {"0", "7", "3 model.stride=4"})},
      {each("model.pattern", {"[]", R"([{},{"window":0,"position":"none"}])",
                              R"([{"position":"t5"},{"window":5,"stride":3},{"position":"t5"}])"})},
      {each("model.qk_norm", {"off", "head", "all", "layer", "layer_by_head"})},
      {each("model.residual_scale", {"1", "0.5 model.embedding_scale=3"})},
      {each("model.scale_scores_by_layer", {"false", "true model.score_scale=0.5"})},
      {each("model.attention_cap", {"0", "1.5"})},
      {both("model.attention_sinks")},

      {both("model.tie_embeddings")},
      {each("model.embedding_width", {"24", "10"})},
      {both("model.scale_embedding")},
      {both("model.embedding_norm")},
      {each("model.shrink_logits", {"false", "true model.logit_scale=3"})},
      {each("model.logit_cap", {"0", "2"})},

      {each("data.mask_documents", {"false", "true data.eod=7"})},
  };
}

std::vector<Refusal> all_refusals() {
  std::vector<Refusal> all{
      {"parallel.pipeline=3", "parallel.schedule=interleaved"}};  // six stages for three layers
  for (const char* level :
       {"kv_heads=2", "kv_heads=1", "qk_norm=head", "qk_norm=all", "qk_norm=layer", "qk_norm=layer_by_head"})
    all.emplace_back("model.latent=true", std::string("model.") + level);
  for (const char* axis : {"data", "context"})
    all.emplace_back(fmt::format("parallel.{}=2 parallel.expert=2", axis), "model.experts=0");
  for (const char* fewer_pairs : {"model.rope.fraction=0.7", "model.latent=true"})
    all.emplace_back(std::string("model.rope.scaling=") + kLongRope, fewer_pairs);
  for (const std::string& placement : each("model.norm_placement", {"post", "output"})) {
    all.emplace_back(placement, "model.block=serial model.residual_from_norm=true");
    all.emplace_back(placement, "model.block=parallel model.shared_norm=false");
  }
  return all;
}

uint64_t number_in_environment(const char* name, uint64_t otherwise) {
  const char* text = std::getenv(name);
  return text == nullptr ? otherwise : std::stoull(text);
}

}  // namespace kerf::test
