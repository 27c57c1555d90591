#include <cmath>

#include "model/huggingface/settings.h"
#include "model/huggingface/translations.h"

// transformers 5 keeps all of RoPE in rope_parameters. Before it, the base and the share of a head were keys
// of their own, and the rest was in rope_scaling. Both are read, and both are written.
namespace kerf::huggingface {
namespace {

using proto::ModelConfig;
using proto::RopeConfig;

constexpr const char* kShare = "partial_rotary_factor";
constexpr const char* kOriginal = "original_max_position_embeddings";

double yarn_gain(double factor, double weight = 1) {
  return 1 + 0.1 * weight * std::log(std::max(1.0, factor));
}

void read_yarn(const Settings& given, RopeConfig& rope) {
  // To transformers, zero is as good as absent in these.
  if (const double turns = given.number_or("beta_slow", 0); turns != 0) rope.set_slow_turns(turns);
  if (const double turns = given.number_or("beta_fast", 0); turns != 0) rope.set_fast_turns(turns);
  const double over = given.number_or("mscale", 0);
  const double under = given.number_or("mscale_all_dim", 0);
  if (over != 0 && under != 0)
    rope.set_amplitude(yarn_gain(rope.factor(), over) / yarn_gain(rope.factor(), under));
  if (given.has("attention_factor")) rope.set_amplitude(given.number("attention_factor"));
  if (given.json().contains("truncate")) rope.set_truncate(given.flag("truncate"));
}

const char* type_key_of(const Settings& given) {
  return given.has("rope_type") ? "rope_type" : "type";
}

// All but the dimensions and the pairs. `outer` is the config, if its original context counts before the
// RoPE's own.
RopeConfig read_angles(const Settings& given, double base, const ModelConfig& model,
                       const Settings* outer = nullptr) {
  for (const auto& [key, value] : given.json().items()) {
    if (value.is_object()) given.refuse(key, "this family has one RoPE for all its layers");
  }
  RopeConfig rope;
  rope.set_base(given.number_or("rope_theta", base));
  rope.set_scaling(proto::ROPE_SCALING_NONE);
  const char* type_key = type_key_of(given);
  const int original =
      (outer != nullptr && outer->has(kOriginal) ? *outer : given).count_or(kOriginal, model.max_positions());
  const std::string type = given.has(type_key) ? given.word(type_key) : "default";
  if (type == "linear") {
    rope.set_scaling(proto::ROPE_SCALING_LINEAR);
    rope.set_factor(given.number("factor"));
  } else if (type == "llama3") {
    rope.set_scaling(proto::ROPE_SCALING_LLAMA3);
    rope.set_original_positions(original);
    rope.set_factor(given.number("factor"));
    rope.set_slow_turns(given.number("low_freq_factor"));
    rope.set_fast_turns(given.number("high_freq_factor"));
  } else if (type == "yarn") {
    rope.set_scaling(proto::ROPE_SCALING_YARN);
    rope.set_original_positions(original);
    rope.set_factor(
        given.number_or("factor", 1.0 * model.max_positions() / std::max(1, rope.original_positions())));
    read_yarn(given, rope);
  } else if (type == "longrope") {
    rope.set_scaling(proto::ROPE_SCALING_LONGROPE);
    rope.set_original_positions(original);
    rope.set_factor(given.number_or("factor", 1.0 * model.max_positions() / std::max(1, original)));
    if (given.has("attention_factor")) rope.set_amplitude(given.number("attention_factor"));
    for (const double factor : given.numbers("short_factor")) rope.add_short_factors(factor);
    for (const double factor : given.numbers("long_factor")) rope.add_long_factors(factor);
  } else if (type != "default") {
    given.refuse(type_key, "kerf has only default, linear, llama3, yarn and longrope");
  }
  return rope;
}

Json scaling_of(const RopeConfig& rope) {
  if (rope.scaling() == proto::ROPE_SCALING_NONE) return {{"rope_type", "default"}};
  Json scaling{{"rope_type", "linear"}, {"factor", rope.factor()}};
  if (rope.has_original_positions()) scaling[kOriginal] = rope.original_positions();
  if (rope.scaling() == proto::ROPE_SCALING_LLAMA3) {
    scaling.update({{"rope_type", "llama3"},
                    {"low_freq_factor", rope.slow_turns()},
                    {"high_freq_factor", rope.fast_turns()}});
  } else if (rope.scaling() == proto::ROPE_SCALING_YARN) {
    scaling.update(
        {{"rope_type", "yarn"}, {"beta_slow", rope.slow_turns()}, {"beta_fast", rope.fast_turns()}});
    if (!rope.truncate()) scaling["truncate"] = false;
  } else if (rope.scaling() == proto::ROPE_SCALING_LONGROPE) {
    const auto list = [](const auto& factors) { return std::vector<double>(factors.begin(), factors.end()); };
    scaling.update({{"rope_type", "longrope"},
                    {"short_factor", list(rope.short_factors())},
                    {"long_factor", list(rope.long_factors())}});
  }
  if (rope.has_amplitude() && rope.amplitude() != usual_amplitude(rope))
    scaling["attention_factor"] = rope.amplitude();
  return scaling;
}

// That of the first layer that has one, among those with or without a window if possible.
RopeConfig rope_of(const ModelSpec& model, bool windowed = true) {
  RopeConfig other;
  for (int index = 0; index < model.layers(); ++index) {
    const LayerSpec layer = layer_of(model, index);
    if (layer.has_rope() && (layer.window() > 0) == windowed) return layer.rope();
    if (!other.has_dims()) other = layer.rope();
  }
  return other;
}

const char* parameters_key(const Settings& config) {
  return config["rope_scaling"].empty() ? "rope_parameters" : "rope_scaling";
}

Settings parameters_of(const Settings& config) {
  return config.section(parameters_key(config));
}

void read_one_rope(const Settings& config, ModelConfig& model, const char* base_key = "rope_theta") {
  *model.mutable_rope() =
      read_angles(parameters_of(config), config.number_or(base_key, 10000), model, &config);
}

void write_one_rope(double base, const Json& scaling, Json& config, const char* base_key = "rope_theta") {
  if (scaling.at("rope_type") != "default") config["rope_scaling"] = scaling;
  config["rope_parameters"] = scaling;
  config["rope_parameters"]["rope_theta"] = config[base_key] = base;
}

void require_whole_heads(const Settings& given) {
  if (given.number_or(kShare, 1) != 1) given.refuse(kShare, "this family rotates whole heads");
}

void read_whole(const Settings& config, ModelConfig& model) {
  require_whole_heads(config);
  require_whole_heads(parameters_of(config));
  read_one_rope(config, model);
}

void write_whole(const ModelSpec& model, Json& config) {
  const RopeConfig rope = rope_of(model);
  write_one_rope(rope.base(), scaling_of(rope), config);
}

void read_partial(const Settings& config, ModelConfig& model, const char* base_key, const char* share_key) {
  read_one_rope(config, model, base_key);
  const Settings parameters = parameters_of(config);
  const Settings& holder = parameters.has(kShare) ? parameters : config;
  const char* key = parameters.has(kShare) ? kShare : share_key;
  const double share = holder.number(key);
  if (share < 0 || share > 1) holder.refuse(key, "it must be from 0 to 1");
  const auto dims = static_cast<int>(model.head_dim() * share);
  if (dims == 0) {
    model.clear_rope();
    model.set_position(proto::POSITION_NONE);
    return;
  }
  // For an odd count, transformers rotates one more dimension, but spaces the frequencies by the odd count.
  RopeConfig& rope = *model.mutable_rope();
  rope.set_dims(dims + dims % 2);
  if (rope.dims() == dims) return;
  if (rope.scaling() == proto::ROPE_SCALING_YARN)
    holder.refuse(key, "yarn needs an even number of dimensions");
  rope.set_base(std::pow(rope.base(), 1.0 * rope.dims() / dims));
}

void write_partial(const ModelSpec& model, Json& config, const char* base_key, const char* share_key) {
  const RopeConfig rope = rope_of(model);
  write_one_rope(rope.base(), scaling_of(rope), config, base_key);
  double share = std::min(1.0, 1.0 * rope.dims() / model.head_dim());
  if (model.head_dim() * share < rope.dims())
    share = std::nextafter(share, 1.0);  // the product is rounded down
  config["rope_parameters"][kShare] = config[share_key] = share;
}

// Its older configs have two other names for longrope.
void read_phi3(const Settings& config, ModelConfig& model) {
  const Settings given = parameters_of(config);
  const char* type_key = type_key_of(given);
  Json renamed = config.json();
  if (given[type_key] == "su" || given[type_key] == "yarn") {
    renamed[parameters_key(config)][type_key] = "longrope";
  } else if (given.has(type_key) && given[type_key] != "default" && given[type_key] != "longrope") {
    given.refuse(type_key, "this family has only default and longrope");
  }
  read_partial(Settings(renamed), model, "rope_theta", kShare);
}

void write_phi3(const ModelSpec& model, Json& config) {
  write_partial(model, config, "rope_theta", kShare);
  const RopeConfig rope = rope_of(model);
  config[kOriginal] = rope.has_original_positions() ? rope.original_positions() : model.max_positions();
  if (rope.scaling() != proto::ROPE_SCALING_LONGROPE) return;
  // transformers 4 takes nothing there but `type` and the two lists.
  Json& scaling = config["rope_scaling"];
  scaling["type"] = config["rope_parameters"]["type"] = "longrope";
  scaling.erase("rope_type");
  scaling.erase(kOriginal);
  if (rope.factor() == 1.0 * model.max_positions() / rope.original_positions()) scaling.erase("factor");
}

void read_deepseek(const Settings& config, ModelConfig& model) {
  read_whole(config, model);
  RopeConfig& rope = *model.mutable_rope();
  rope.set_dims(config.count("qk_rope_head_dim"));
  const double gain = yarn_gain(rope.factor(), parameters_of(config).number_or("mscale_all_dim", 0));
  model.set_score_scale(gain * gain / std::sqrt(1.0 * model.head_dim() + rope.dims()));
}

void write_deepseek(const ModelSpec& model, Json& config) {
  const RopeConfig rope = rope_of(model);
  config["qk_rope_head_dim"] = std::max(2, rope.dims());
  Json scaling = scaling_of(rope);
  // The weight for which yarn_gain is `gain`, without the noise in its last digits.
  const auto weight_for = [&](double gain) {
    return std::stod(fmt::format("{:.14g}", (gain - 1) / (yarn_gain(rope.factor()) - 1)));
  };
  const double gain = std::sqrt(model.score_scale() * std::sqrt(model.head_dim() + rope.dims()));
  if (rope.factor() > 1 && std::abs(gain - 1) > 1e-14) {
    scaling["mscale_all_dim"] = weight_for(gain);
    if (rope.has_amplitude()) scaling["mscale"] = weight_for(gain * rope.amplitude());
  }
  write_one_rope(rope.base(), scaling, config);
}

// With no RoPE of its own, a config has the published models'.
void read_gpt_oss(const Settings& config, ModelConfig& model) {
  Json filled = config.json();
  if (!config.has(parameters_key(config)))
    filled["rope_parameters"] = {
        {"rope_type", "yarn"}, {"factor", 32}, {"truncate", false}, {kOriginal, 4096}};
  read_whole(Settings(filled), model);
}

// One RoPE for the layers with the window, whose base may be at `local_base_key`, and one for the rest.
void read_by_layer_type(const Settings& config, ModelConfig& model, const char* local_base_key) {
  require_whole_heads(config);
  const Settings parameters = config.section("rope_parameters");
  for (const auto& [key, value] : parameters.json().items()) {
    if (key != "sliding_attention" && key != "full_attention")
      parameters.refuse(key, "this family has a RoPE for sliding_attention and one for full_attention");
  }
  const auto read = [&](const Settings& given, const char* base_key) {
    require_whole_heads(given);
    RopeConfig rope = read_angles(given, config.number(base_key), model);
    rope.clear_truncate();  // transformers looks for it a level too high
    return rope;
  };
  *model.mutable_rope() = read(parameters.section("sliding_attention"), local_base_key);
  Json full = parameters.section("full_attention").json();
  full.update(config.section("rope_scaling").json());
  const RopeConfig global =
      read(Settings(full, config.has("rope_scaling") ? "rope_scaling." : "rope_parameters.full_attention."),
           "rope_theta");
  for (proto::LayerConfig& entry : *model.mutable_pattern()) {
    if (entry.has_window()) *entry.mutable_rope() = global;
  }
}

void write_by_layer_type(const ModelSpec& model, Json& config) {
  const RopeConfig local = rope_of(model, true);
  const RopeConfig global = rope_of(model, false);
  write_one_rope(global.base(), scaling_of(global), config);
  Json sliding = scaling_of(local);
  sliding["rope_theta"] = local.base();
  config["rope_parameters"] = {{"full_attention", config["rope_parameters"]}, {"sliding_attention", sliding}};
}

void read_olmo3(const Settings& config, ModelConfig& model) {
  constexpr double kUsualBase = 5e5;
  if (config.number("rope_theta") != kUsualBase &&
      !config.section("rope_parameters").section("sliding_attention").has("rope_theta")) {
    config.refuse("rope_theta",
                  "transformers 4 and 5 disagree on whether that holds for the layers with the window; give "
                  "theirs in rope_parameters.sliding_attention");
  }
  read_by_layer_type(config, model, "rope_theta");
}

// Only the layers with a window have positions.
void read_cohere(const Settings& config, ModelConfig& model) {
  read_whole(config, model);
  if (model.window() == 0) {
    model.clear_rope();
    model.set_position(proto::POSITION_NONE);
  }
  for (proto::LayerConfig& entry : *model.mutable_pattern()) {
    if (entry.has_window()) entry.set_position(proto::POSITION_NONE);
  }
}

}  // namespace

const Translation kWholeRope{read_whole, write_whole};
const Translation kDeepseekRope{read_deepseek, write_deepseek};
const Translation kGptOssRope{read_gpt_oss, [](const ModelSpec& model, Json& config) {
                                write_whole(model, config);
                                config["rope_scaling"] = scaling_of(rope_of(model));
                              }};
const Translation kPhi3Rope{read_phi3, write_phi3};
const Translation kOlmo3Rope{read_olmo3, write_by_layer_type};

const Translation kGemma3Rope{[](const Settings& config, ModelConfig& model) {
                                read_by_layer_type(config, model, "rope_local_base_freq");
                              },
                              [](const ModelSpec& model, Json& config) {
                                write_by_layer_type(model, config);
                                config["rope_local_base_freq"] = rope_of(model).base();
                              }};

const Translation kCohereRope{read_cohere, write_whole};

const Translation kPartialRope{
    [](const Settings& config, ModelConfig& model) { read_partial(config, model, "rope_theta", kShare); },
    [](const ModelSpec& model, Json& config) { write_partial(model, config, "rope_theta", kShare); }};

const Translation kNeoxRope{[](const Settings& config, ModelConfig& model) {
                              read_partial(config, model, "rotary_emb_base", "rotary_pct");
                            },
                            [](const ModelSpec& model, Json& config) {
                              write_partial(model, config, "rotary_emb_base", "rotary_pct");
                            }};

const Translation kGptjRope{
    [](const Settings& config, ModelConfig& model) {
      model.mutable_rope()->set_dims(config.count("rotary_dim"));
    },
    [](const ModelSpec& model, Json& config) { config["rotary_dim"] = std::max(2, rope_of(model).dims()); }};

const Translation kInterleavedPairs{
    [](const Settings& config, ModelConfig& model) {
      model.mutable_rope()->set_pairs(config.flag("rope_interleave") ? proto::ROPE_PAIRS_ADJACENT
                                                                     : proto::ROPE_PAIRS_HALVES);
    },
    [](const ModelSpec& model, Json& config) {
      config["rope_interleave"] = rope_of(model).pairs() == proto::ROPE_PAIRS_ADJACENT;
    }};

}  // namespace kerf::huggingface
