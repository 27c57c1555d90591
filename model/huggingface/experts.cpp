#include <algorithm>
#include <limits>

#include "model/huggingface/settings.h"
#include "model/huggingface/translations.h"

namespace kerf::huggingface {
namespace {

using proto::ModelConfig;

// What a family calls the sizes that all have.
struct ExpertKeys {
  const char* experts;
  const char* width;

  void read(const Settings& config, ModelConfig& model) const {
    if (config.count(experts) == 0) config.refuse(experts, "this family has experts");
    model.set_experts(config.count(experts));
    model.set_experts_per_token(config.count("num_experts_per_tok"));
    model.set_expert_width(config.count(width));
  }

  void write(const ModelSpec& model, Json& config) const {
    config[experts] = model.experts();
    config["num_experts_per_tok"] = model.experts_per_token();
    config[width] = model.expert_width();
  }
};

constexpr ExpertKeys kMixtralKeys{"num_local_experts", "intermediate_size"};
constexpr ExpertKeys kQwenKeys{"num_experts", "moe_intermediate_size"};
constexpr ExpertKeys kOlmoeKeys{"num_experts", "intermediate_size"};
constexpr ExpertKeys kDeepseekKeys{"n_routed_experts", "moe_intermediate_size"};

// For a key that transformers ignores, and the model's own code does not.
void require_if_given(const Settings& config, const char* key, const Json& value) {
  if (config.has(key) && config[key] != value)
    config.refuse(key, fmt::format("transformers computes this family only as with {}", value.dump()));
}

void read_mixtral_experts(const Settings& config, ModelConfig& model) {
  if (config.number_or("router_jitter_noise", 0) != 0)
    config.refuse("router_jitter_noise", "kerf adds no noise to a router's input; set it to 0");
  kMixtralKeys.read(config, model);
  model.set_renormalize_scores(true);
}

// Dense layers after the first with experts take an entry of the pattern each.
void read_qwen_experts(const Settings& config, ModelConfig& model) {
  kQwenKeys.read(config, model);
  model.set_renormalize_scores(config.flag("norm_topk_prob"));
  const int period = config.count("decoder_sparse_step");
  if (period == 0) config.refuse("decoder_sparse_step", "it must be at least 1");
  const std::vector<double> listed =
      config.has("mlp_only_layers") ? config.numbers("mlp_only_layers") : std::vector<double>();
  const auto is_dense = [&](int layer) {
    return (layer + 1) % period != 0 || std::ranges::count(listed, layer) > 0;
  };
  while (model.dense_layers() < model.layers() && is_dense(model.dense_layers()))
    model.set_dense_layers(model.dense_layers() + 1);
  google::protobuf::RepeatedPtrField<proto::LayerConfig> pattern;
  for (int layer = 0; layer < model.layers(); ++layer) {
    proto::LayerConfig& entry = *pattern.Add() = entry_of(model, layer);
    entry.clear_repeat();
    if (layer >= model.dense_layers() && is_dense(layer)) entry.set_dense(true);
  }
  if (std::ranges::any_of(pattern, &proto::LayerConfig::dense)) *model.mutable_pattern() = pattern;
}

void write_qwen_experts(const ModelSpec& model, Json& config) {
  kQwenKeys.write(model, config);
  config["norm_topk_prob"] = model.renormalize_scores();
  config["decoder_sparse_step"] = 1;
  Json& dense = config["mlp_only_layers"] = Json::array();
  for (int layer = 0; layer < model.layers(); ++layer) {
    if (!has_experts(model, layer)) dense.push_back(layer);
  }
}

// Returns whether any layer has experts.
bool read_deepseek_experts(const Settings& config, ModelConfig& model, bool has_groups) {
  if (config.count("first_k_dense_replace") >= model.layers()) return false;
  require_if_given(config, "moe_layer_freq", 1);
  kDeepseekKeys.read(config, model);
  model.set_dense_layers(config.count("first_k_dense_replace"));
  const int64_t shared = int64_t{config.count_or("n_shared_experts", 0)} * model.expert_width();
  model.set_shared_expert_width(static_cast<int>(std::min<int64_t>(shared, std::numeric_limits<int>::max())));
  model.set_routed_scale(config.number("routed_scaling_factor"));
  model.set_expert_groups(has_groups ? config.count_or("n_group", 1) : 1);
  if (model.expert_groups() > 1) model.set_groups_per_token(config.count("topk_group"));
  return true;
}

// transformers ignores the last three keys, and vLLM needs them.
void write_deepseek_experts(const ModelSpec& model, Json& config, const char* scores, const char* method) {
  int dense = 0;
  while (dense < model.layers() && !has_experts(model, dense)) ++dense;
  config["first_k_dense_replace"] = dense;
  if (model.experts() == 0) return;
  kDeepseekKeys.write(model, config);
  config.update({{"n_shared_experts", model.shared_expert_width() / model.expert_width()},
                 {"routed_scaling_factor", model.routed_scale()},
                 {"n_group", model.expert_groups()},
                 {"topk_group", std::max(1, model.groups_per_token())},
                 {"norm_topk_prob", model.renormalize_scores()},
                 {"topk_method", method},
                 {"scoring_func", scores},
                 {"moe_layer_freq", 1}});
}

void read_deepseek2_experts(const Settings& config, ModelConfig& model) {
  const bool has_groups = config["topk_method"] == "group_limited_greedy";
  if (!read_deepseek_experts(config, model, has_groups)) return;
  if (!has_groups && config["topk_method"] != "greedy")
    config.refuse("topk_method", "this family has only greedy and group_limited_greedy");
  if (model.ffn_bias())
    config.refuse("mlp_bias", "then only its routed experts lack biases, and in kerf all MLPs are alike");
  require_if_given(config, "scoring_func", "softmax");
  require_if_given(config, "norm_topk_prob", false);
  model.set_router_scores(proto::ROUTER_SCORES_SOFTMAX);
  model.set_choice_bias(false);
  model.set_renormalize_scores(false);
  model.set_group_score(proto::GROUP_SCORE_BEST);
}

void read_deepseek3_experts(const Settings& config, ModelConfig& model) {
  if (!read_deepseek_experts(config, model, true)) return;
  require_if_given(config, "scoring_func", "sigmoid");
  require_if_given(config, "topk_method", "noaux_tc");
  model.set_renormalize_scores(config.flag("norm_topk_prob"));
}

}  // namespace

const Translation kMixtralExperts{
    read_mixtral_experts, [](const ModelSpec& model, Json& config) { kMixtralKeys.write(model, config); }};

const Translation kGptOssExperts{[](const Settings& config, ModelConfig& model) {
                                   require_if_given(config, "swiglu_limit", 7);
                                   read_mixtral_experts(config, model);
                                 },
                                 kMixtralExperts.write};

const Translation kQwenExperts{read_qwen_experts, write_qwen_experts};

const Translation kGatedSharedExpert{
    [](const Settings& config, ModelConfig& model) {
      model.set_shared_expert_width(config.count("shared_expert_intermediate_size"));
      if (model.shared_expert_width() == 0)
        config.refuse("shared_expert_intermediate_size", "this family has a shared expert");
    },
    [](const ModelSpec& model, Json& config) {
      config["shared_expert_intermediate_size"] = model.shared_expert_width();
    }};

const Translation kOlmoeExperts{[](const Settings& config, ModelConfig& model) {
                                  if (config.has("clip_qkv"))
                                    config.refuse("clip_qkv", "kerf does not clip q, k and v");
                                  kOlmoeKeys.read(config, model);
                                  model.set_renormalize_scores(config.flag("norm_topk_prob"));
                                },
                                [](const ModelSpec& model, Json& config) {
                                  kOlmoeKeys.write(model, config);
                                  config["norm_topk_prob"] = model.renormalize_scores();
                                }};

const Translation kDeepseek2Experts{read_deepseek2_experts, [](const ModelSpec& model, Json& config) {
                                      write_deepseek_experts(
                                          model, config, "softmax",
                                          model.expert_groups() > 1 ? "group_limited_greedy" : "greedy");
                                    }};

const Translation kDeepseek3Experts{read_deepseek3_experts, [](const ModelSpec& model, Json& config) {
                                      write_deepseek_experts(model, config, "sigmoid", "noaux_tc");
                                    }};

}  // namespace kerf::huggingface
