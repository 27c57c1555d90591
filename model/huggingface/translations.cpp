#include "model/huggingface/translations.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "model/huggingface/settings.h"

namespace kerf::huggingface {
namespace {

using proto::ModelConfig;

// Whether each layer has the window.
using Windowed = std::vector<bool>;

Windowed by_rule(int layers, const std::function<bool(int)>& has_window) {
  Windowed windowed(layers);
  for (int layer = 0; layer < layers; ++layer) windowed[layer] = has_window(layer);
  return windowed;
}

Windowed read_layer_types(const Settings& config, int layers) {
  const Json types = config["layer_types"];
  if (!types.is_array() || std::ssize(types) != layers)
    throw InputError("layer_types must be a list with an entry for each of the {} layers", layers);
  return by_rule(layers, [&](int layer) {
    if (types[layer] == "sliding_attention" || types[layer] == "full_attention")
      return types[layer] == "sliding_attention";
    throw InputError("layer_types has {}, but kerf has only full_attention and sliding_attention",
                     types[layer].dump());
  });
}

// `usual` is the family's rule for a config without layer_types.
void read_windows(const Settings& config, ModelConfig& model, const std::function<bool(int)>& usual) {
  const Windowed windowed =
      config.has("layer_types") ? read_layer_types(config, model.layers()) : by_rule(model.layers(), usual);
  const bool any = std::ranges::count(windowed, true) > 0;
  model.set_window(any ? config.count_or("sliding_window", 0) : 0);
  if (any && model.window() == 0) config.refuse("sliding_window", "some layers have sliding_attention");
  int period = 1;
  while (!std::equal(windowed.begin() + period, windowed.end(), windowed.begin())) ++period;
  for (int layer = 0; layer < period; ++layer) {
    if (layer > 0 && windowed[layer] == windowed[layer - 1]) {
      proto::LayerConfig& last = *model.mutable_pattern()->rbegin();
      last.set_repeat(std::max(1, last.repeat()) + 1);
    } else if (proto::LayerConfig& entry = *model.add_pattern(); !windowed[layer]) {
      entry.set_window(0);
    }
  }
}

// For the families whose presets have no pattern to replace.
void read_windows_without_idle_pattern(const Settings& config, ModelConfig& model,
                                       const std::function<bool(int)>& usual) {
  read_windows(config, model, usual);
  if (model.pattern_size() == 1) model.clear_pattern();
}

Windowed write_windows(const ModelSpec& model, Json& config) {
  int window = 0;
  Windowed windowed(model.layers());
  for (int layer = 0; layer < model.layers(); ++layer) {
    const int own = layer_of(model, layer).window();
    windowed[layer] = own > 0;
    config["layer_types"].push_back(own > 0 ? "sliding_attention" : "full_attention");
    if (window == 0) window = own;
  }
  // transformers makes the window's mask even if no layer uses it.
  config["sliding_window"] = window > 0 ? window : model.max_positions();
  return windowed;
}

void read_mistral(const Settings& config, ModelConfig& model) {
  const bool has_window = config.has("sliding_window");
  read_windows_without_idle_pattern(config, model, [&](int) { return has_window; });
}

void read_qwen(const Settings& config, ModelConfig& model) {
  const bool is_on = config.flag("use_sliding_window");
  read_windows_without_idle_pattern(config, model, [&](int layer) {
    return is_on && config.has("sliding_window") && layer >= config.count("max_window_layers");
  });
  if (model.window() > 0 && !is_on) config.refuse("use_sliding_window", "some layers have sliding_attention");
}

void write_qwen(const ModelSpec& model, Json& config) {
  const Windowed windowed = write_windows(model, config);
  const auto first = std::find(windowed.begin(), windowed.end(), true);
  config["use_sliding_window"] = first != windowed.end();
  config["max_window_layers"] = first - windowed.begin();
  if (first == windowed.end()) config["sliding_window"] = nullptr;
}

void read_periodic(const Settings& config, ModelConfig& model) {
  read_windows(config, model, [&](int layer) {
    const int period = config.count("sliding_window_pattern");
    if (period == 0) config.refuse("sliding_window_pattern", "it must be at least 1");
    return (layer + 1) % period != 0;
  });
}

void write_periodic(const ModelSpec& model, Json& config) {
  const Windowed windowed = write_windows(model, config);
  const auto period = 1 + (std::find(windowed.begin(), windowed.end(), false) - windowed.begin());
  if (windowed == by_rule(model.layers(), [&](int layer) { return (layer + 1) % period != 0; }))
    config["sliding_window_pattern"] = period;
}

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

}  // namespace

// transformers takes a mistral that has layer_types for a ministral.
const Translation kMistralWindow{read_mistral, [](const ModelSpec& model, Json& config) {
                                   const int window = layer_of(model, 0).window();
                                   config["sliding_window"] = window > 0 ? Json(window) : Json();
                                 }};
const Translation kMinistralWindows{
    read_mistral, [](const ModelSpec& model, Json& config) { write_windows(model, config); }};
const Translation kQwenWindows{read_qwen, write_qwen};
const Translation kPeriodicWindows{read_periodic, write_periodic};
const Translation kFalconBlock{read_falcon, write_falcon};

const Translation kAlternateWindows{
    [](const Settings& config, ModelConfig& model) {
      read_windows(config, model, [](int layer) { return layer % 2 == 0; });
    },
    [](const ModelSpec& model, Json& config) { write_windows(model, config); }};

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

const Translation kDenseLayers{
    [](const Settings& config, ModelConfig& model) {
      if (config.count("first_k_dense_replace") >= model.layers()) return;
      config.refuse("first_k_dense_replace",
                    fmt::format("kerf has no experts, so all {} layers must be dense", model.layers()));
    },
    [](const ModelSpec& model, Json& config) { config["first_k_dense_replace"] = model.layers(); }};

const Translation kGpt2Scores{
    [](const Settings& config, ModelConfig& model) {
      if (!config.flag("scale_attn_weights")) model.set_score_scale(1);
    },
    [](const ModelSpec& model, Json& config) { config["scale_attn_weights"] = model.score_scale() != 1; }};

const Translation kNeoxBlock{
    [](const Settings& config, ModelConfig& model) {
      model.set_block(config.flag("use_parallel_residual") ? proto::BLOCK_PARALLEL : proto::BLOCK_SERIAL);
      model.set_embedding_dropout(model.branch_dropout());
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
