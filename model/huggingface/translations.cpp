#include "model/huggingface/translations.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "model/huggingface/settings.h"

namespace kerf::huggingface {
namespace {

using proto::ModelConfig;

// All three of its QKV layouts are by KV head, so only the number of those and of norms is left.
void read_falcon(const Settings& config, ModelConfig& model) {
  if (config.flag("alibi"))
    config.refuse("alibi", "transformers' own attention paths disagree on Falcon's ALiBi");
  const bool is_new = config.flag("new_decoder_architecture");
  const bool is_parallel = config.flag("parallel_attn");
  const bool has_one_kv_head = !is_new && config.flag("multi_query");
  model.set_kv_heads(has_one_kv_head ? 1 : config.count_or("num_kv_heads", model.heads()));
  if (!is_new && !has_one_kv_head && model.kv_heads() != model.heads())
    config.refuse("num_kv_heads", "grouped heads need new_decoder_architecture");
  if (is_new && !is_parallel) config.refuse("parallel_attn", "new_decoder_architecture is always parallel");
  model.set_block(is_parallel ? proto::BLOCK_PARALLEL : proto::BLOCK_SERIAL);
  if (!is_parallel) return;
  const int norms = config.count_or("num_ln_in_parallel_attn", is_new ? 2 : 1);
  if (norms != 1 && (norms != 2 || !is_new))
    config.refuse("num_ln_in_parallel_attn", "it must be 1, or 2 with new_decoder_architecture");
  model.set_shared_norm(norms == 1);
}

void write_falcon(const ModelSpec& model, Json& config) {
  const bool is_parallel = model.block() == proto::BLOCK_PARALLEL;
  const bool is_grouped = model.kv_heads() > 1 && model.kv_heads() < model.heads();
  const bool is_new = is_parallel && (is_grouped || !model.shared_norm());
  config["alibi"] = false;
  config["parallel_attn"] = is_parallel;
  config["new_decoder_architecture"] = is_new;
  config["multi_query"] = is_new || model.kv_heads() == 1;
  config["num_kv_heads"] = is_new ? model.kv_heads() : model.heads();
  if (is_new) config["num_ln_in_parallel_attn"] = model.shared_norm() ? 1 : 2;
}

void write_nothing(const ModelSpec& /*model*/, Json& /*config*/) {}

constexpr const char* kQkLayerNorm = "qk_layernorm";
constexpr const char* kUseQkNorm = "use_qk_norm";

template <const char* const& Key, proto::QkNorm Kind>
constexpr Translation qk_norm_flag() {
  return {[](const Settings& config, ModelConfig& model) {
            if (config.flag(Key)) model.set_qk_norm(Kind);
          },
          [](const ModelSpec& model, Json& config) { config[Key] = model.qk_norm() == Kind; }};
}

}  // namespace

const Translation kFalconBlock{read_falcon, write_falcon};

const Translation kGemmaScores{[](const Settings& config, ModelConfig& model) {
                                 const double scalar = config.number("query_pre_attn_scalar");
                                 if (scalar <= 0)
                                   config.refuse("query_pre_attn_scalar", "it must be above 0");
                                 model.set_score_scale(1 / std::sqrt(scalar));
                               },
                               [](const ModelSpec& model, Json& config) {
                                 // transformers accepts only a whole number.
                                 config["query_pre_attn_scalar"] =
                                     std::llround(std::clamp(std::pow(model.score_scale(), -2), 1.0, 1e15));
                               }};

const Translation kGpt2Scores{
    [](const Settings& config, ModelConfig& model) {
      if (!config.flag("scale_attn_weights")) model.set_score_scale(1);
    },
    [](const ModelSpec& model, Json& config) { config["scale_attn_weights"] = model.score_scale() != 1; }};

const Translation kMultiQuery{
    [](const Settings& config, ModelConfig& model) {
      model.set_kv_heads(config.flag("multi_query") ? 1 : model.heads());
    },
    [](const ModelSpec& model, Json& config) { config["multi_query"] = model.kv_heads() == 1; }};

// The first Gemmas' configs name the exact function, and mean the one that they were trained with.
const Translation kGemmaGelu{[](const Settings& config, ModelConfig& model) {
                               if (config["hidden_act"] == "gelu")
                                 model.set_activation(proto::ACTIVATION_GEGLU_TANH);
                             },
                             write_nothing};

const Translation kGraniteLogits{
    [](const Settings& config, ModelConfig& model) {
      if (config.number("logits_scaling") <= 0) config.refuse("logits_scaling", "it must be above 0");
      model.set_logit_scale(1 / config.number("logits_scaling"));
    },
    [](const ModelSpec& model, Json& config) { config["logits_scaling"] = 1 / model.logit_scale(); }};

const Translation kPhiQkNorm = qk_norm_flag<kQkLayerNorm, proto::QK_NORM_LAYER>();
const Translation kStableQkNorm = qk_norm_flag<kQkLayerNorm, proto::QK_NORM_LAYER_BY_HEAD>();
const Translation kCohereQkNorm = qk_norm_flag<kUseQkNorm, proto::QK_NORM_LAYER_BY_HEAD>();

const Translation kNeoxDropout{
    [](const Settings&, ModelConfig& model) { model.set_embedding_dropout(model.branch_dropout()); },
    write_nothing};

const Translation kParallelResidual{
    [](const Settings& config, ModelConfig& model) {
      model.set_block(config.flag("use_parallel_residual") ? proto::BLOCK_PARALLEL : proto::BLOCK_SERIAL);
    },
    [](const ModelSpec& model, Json& config) {
      config["use_parallel_residual"] = model.block() == proto::BLOCK_PARALLEL;
    }};

const Translation kOptNorms{
    [](const Settings& config, ModelConfig& model) {
      if (config.number_or("layerdrop", 0) != 0) config.refuse("layerdrop", "kerf never skips a layer");
      const bool is_pre = config.flag("do_layer_norm_before");
      model.set_norm_placement(is_pre ? proto::NORM_PLACEMENT_PRE : proto::NORM_PLACEMENT_POST);
      model.set_final_norm(is_pre && !config.flag("_remove_final_layer_norm"));
    },
    [](const ModelSpec& model, Json& config) {
      const bool is_pre = model.norm_placement() != proto::NORM_PLACEMENT_POST;
      config["do_layer_norm_before"] = is_pre;
      config["_remove_final_layer_norm"] = is_pre && !model.final_norm();
    }};

const Translation kBloomProducts{
    [](const Settings& config, ModelConfig&) {
      if (config.flag("slow_but_exact") && config.count_or("pretraining_tp", 1) > 1)
        config.refuse("slow_but_exact",
                      "with pretraining_tp it drops two biases of each layer; set it to false");
    },
    [](const ModelSpec&, Json& config) { config["slow_but_exact"] = false; }};

}  // namespace kerf::huggingface
