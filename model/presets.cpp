#include "model/presets.h"

#include <google/protobuf/text_format.h>

#include <algorithm>
#include <array>

#include "core/error.h"

namespace kerf {
namespace {

struct PresetText {
  proto::Preset preset;
  const char* switches;  // a ModelConfig in protobuf's text form
};

// A window, a base or a cap is that of the family's best-known model.
constexpr std::array<PresetText, proto::Preset_MAX> kPresets{{
    {proto::PRESET_LLAMA, ""},
    {proto::PRESET_MISTRAL, "window: 4096"},
    {proto::PRESET_QWEN2, "qkv_bias: true norm_eps: 1e-6 rope {base: 1e6}"},
    {proto::PRESET_QWEN3, "qk_norm: QK_NORM_HEAD norm_eps: 1e-6 rope {base: 1e6}"},
    {proto::PRESET_GEMMA2, R"(
        norm_placement: NORM_PLACEMENT_DOUBLE norm_eps: 1e-6 activation: ACTIVATION_GEGLU_TANH
        window: 4096 pattern {} pattern {window: 0}
        attention_cap: 50 logit_cap: 30 tie_embeddings: true scale_embedding: true)"},
    {proto::PRESET_GEMMA3, R"(
        norm_placement: NORM_PLACEMENT_DOUBLE norm_eps: 1e-6 activation: ACTIVATION_GEGLU_TANH
        window: 1024 pattern {repeat: 5} pattern {window: 0 rope {base: 1e6}}
        qk_norm: QK_NORM_HEAD tie_embeddings: true scale_embedding: true)"},
    {proto::PRESET_OLMO2,
     "norm_placement: NORM_PLACEMENT_OUTPUT norm_eps: 1e-6 qk_norm: QK_NORM_ALL rope {base: 5e5}"},
    {proto::PRESET_COHERE2, R"(
        norm: NORM_LAYER block: BLOCK_PARALLEL rope {base: 5e4 pairs: ROPE_PAIRS_ADJACENT}
        window: 4096 pattern {repeat: 3} pattern {window: 0 position: POSITION_NONE}
        tie_embeddings: true logit_scale: 0.25)"},
    {proto::PRESET_NEMOTRON,
     "norm: NORM_LAYER norm_bias: true activation: ACTIVATION_RELU2 rope {fraction: 0.5}"},
    // It is dense unless it is given experts.
    {proto::PRESET_DEEPSEEK, R"(
      latent: true norm_eps: 1e-6 rope {pairs: ROPE_PAIRS_ADJACENT} router_scores: ROUTER_SCORES_SIGMOID
      choice_bias: true routed_scale: 2.5 group_score: GROUP_SCORE_TWO_BEST)"},
    {proto::PRESET_GPT2, R"(
        norm: NORM_LAYER bias: true activation: ACTIVATION_GELU_TANH position: POSITION_LEARNED
        tie_embeddings: true)"},
    {proto::PRESET_GPTJ, R"(
        norm: NORM_LAYER norm_bias: true ffn_bias: true head_bias: true block: BLOCK_PARALLEL
        activation: ACTIVATION_GELU_TANH rope {fraction: 0.25 pairs: ROPE_PAIRS_ADJACENT})"},
    {proto::PRESET_GPT_NEOX, R"(
        norm: NORM_LAYER bias: true block: BLOCK_PARALLEL shared_norm: false
        activation: ACTIVATION_GELU rope {fraction: 0.25})"},
    {proto::PRESET_OPT, R"(
        norm: NORM_LAYER bias: true activation: ACTIVATION_RELU
        position: POSITION_LEARNED position_offset: 2 tie_embeddings: true)"},
    {proto::PRESET_BLOOM, R"(
        norm: NORM_LAYER bias: true activation: ACTIVATION_GELU_TANH position: POSITION_ALIBI
        embedding_norm: true tie_embeddings: true)"},
    {proto::PRESET_FALCON, R"(
        norm: NORM_LAYER norm_bias: true block: BLOCK_PARALLEL activation: ACTIVATION_GELU
        kv_heads: 1 tie_embeddings: true)"},
    {proto::PRESET_VANILLA, R"(
        norm: NORM_LAYER norm_placement: NORM_PLACEMENT_POST bias: true activation: ACTIVATION_RELU
        position: POSITION_SINUSOIDAL tie_embeddings: true scale_embedding: true)"},
    {proto::PRESET_T5, R"(
        norm_eps: 1e-6 activation: ACTIVATION_RELU position: POSITION_T5 score_scale: 1
        tie_embeddings: true shrink_logits: true)"},
    {proto::PRESET_PALM, R"(
        norm: NORM_LAYER block: BLOCK_PARALLEL kv_heads: 1 tie_embeddings: true shrink_logits: true)"},
    {proto::PRESET_PHI, R"(
        norm: NORM_LAYER bias: true head_bias: true block: BLOCK_PARALLEL activation: ACTIVATION_GELU_TANH
        rope {fraction: 0.5})"},
    {proto::PRESET_PHI3, ""},
    {proto::PRESET_GEMMA,
     "norm_eps: 1e-6 activation: ACTIVATION_GEGLU_TANH tie_embeddings: true scale_embedding: true"},
    {proto::PRESET_GRANITE, R"(
        embedding_scale: 12 residual_scale: 0.22 score_scale: 0.015625 logit_scale: 0.125 tie_embeddings: true)"},
    {proto::PRESET_SMOLLM3, R"(
        norm_eps: 1e-6 rope {base: 2e6} pattern {repeat: 3} pattern {position: POSITION_NONE}
        tie_embeddings: true)"},
    {proto::PRESET_OLMO3, R"(
        norm_placement: NORM_PLACEMENT_OUTPUT norm_eps: 1e-6 qk_norm: QK_NORM_ALL rope {base: 5e5}
        window: 4096 pattern {repeat: 3} pattern {window: 0})"},
    {proto::PRESET_STARCODER2,
     "norm: NORM_LAYER bias: true activation: ACTIVATION_GELU_TANH window: 4096 tie_embeddings: true"},
    {proto::PRESET_STABLELM, "norm: NORM_LAYER norm_bias: true rope {fraction: 0.25}"},
    {proto::PRESET_COHERE, R"(
        norm: NORM_LAYER block: BLOCK_PARALLEL rope {base: 5e5 pairs: ROPE_PAIRS_ADJACENT}
        tie_embeddings: true logit_scale: 0.0625)"},
    {proto::PRESET_GPT_BIGCODE, R"(
        norm: NORM_LAYER bias: true activation: ACTIVATION_GELU_TANH position: POSITION_LEARNED kv_heads: 1 tie_embeddings: true)"},
    {proto::PRESET_MIXTRAL, "experts: 8 rope {base: 1e6}"},
    {proto::PRESET_QWEN2_MOE, R"(
      qkv_bias: true norm_eps: 1e-6 rope {base: 1e6} experts: 60 experts_per_token: 4 renormalize_scores: false
      shared_expert_gate: true)"},
    {proto::PRESET_QWEN3_MOE,
     "qk_norm: QK_NORM_HEAD norm_eps: 1e-6 rope {base: 1e6} experts: 128 experts_per_token: 8"},
    {proto::PRESET_OLMOE, "qk_norm: QK_NORM_ALL experts: 64 experts_per_token: 8 renormalize_scores: false"},
    {proto::PRESET_GPT_OSS, R"(
      qkv_bias: true attention_out_bias: true ffn_bias: true activation: ACTIVATION_CLAMPED_SWIGLU attention_sinks: true
      window: 128 pattern {} pattern {window: 0} rope {base: 1.5e5} experts: 128 experts_per_token: 4 router_bias: true)"},
}};

}  // namespace

proto::ModelConfig preset_switches(proto::Preset preset) {
  const auto* found = std::ranges::find(kPresets, preset, &PresetText::preset);
  proto::ModelConfig switches;
  ensure(found != kPresets.end() && google::protobuf::TextFormat::ParseFromString(found->switches, &switches),
         "the preset {} is broken", proto::Preset_Name(preset));
  return switches;
}

}  // namespace kerf
