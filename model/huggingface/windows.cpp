#include <algorithm>
#include <functional>

#include "model/huggingface/settings.h"
#include "model/huggingface/translations.h"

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
void read_windows(const Settings& config, ModelConfig& model, const std::function<bool(int)>& usual,
                  const std::function<bool(int)>& lacks_rope = nullptr) {
  const Windowed windowed =
      config.has("layer_types") ? read_layer_types(config, model.layers()) : by_rule(model.layers(), usual);
  const bool any = std::ranges::count(windowed, true) > 0;
  model.set_window(any ? config.count_or("sliding_window", 0) : 0);
  if (any && model.window() == 0) config.refuse("sliding_window", "some layers have sliding_attention");
  std::vector<std::pair<bool, bool>> kinds(model.layers());
  for (int layer = 0; layer < model.layers(); ++layer)
    kinds[layer] = {windowed[layer], lacks_rope && lacks_rope(layer)};
  int period = 1;
  while (!std::equal(kinds.begin() + period, kinds.end(), kinds.begin())) ++period;
  for (int layer = 0; layer < period; ++layer) {
    if (layer > 0 && kinds[layer] == kinds[layer - 1]) {
      proto::LayerConfig& last = *model.mutable_pattern()->rbegin();
      last.set_repeat(std::max(1, last.repeat()) + 1);
      continue;
    }
    proto::LayerConfig& entry = *model.add_pattern();
    if (!kinds[layer].first) entry.set_window(0);
    if (kinds[layer].second) entry.set_position(proto::POSITION_NONE);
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

void write_layer_types(const ModelSpec& model, Json& config) {
  write_windows(model, config);
}

void read_mistral(const Settings& config, ModelConfig& model) {
  const bool has_window = config.has("sliding_window");
  read_windows_without_idle_pattern(config, model, [&](int) { return has_window; });
}

// `usual` is the rule from a layer's number and max_window_layers.
void read_qwen(const Settings& config, ModelConfig& model, bool (*usual)(int, int)) {
  const bool is_on = config.flag("use_sliding_window");
  read_windows_without_idle_pattern(config, model, [&](int layer) {
    return is_on && config.has("sliding_window") && usual(layer, config.count("max_window_layers"));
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

bool ends_period(const Settings& config, const char* key, int layer) {
  if (config.count(key) == 0) config.refuse(key, "it must be at least 1");
  return (layer + 1) % config.count(key) == 0;
}

void read_periodic(const Settings& config, ModelConfig& model) {
  read_windows(config, model,
               [&](int layer) { return !ends_period(config, "sliding_window_pattern", layer); });
}

void write_periodic(const ModelSpec& model, Json& config) {
  const Windowed windowed = write_windows(model, config);
  const auto period = 1 + (std::find(windowed.begin(), windowed.end(), false) - windowed.begin());
  if (windowed == by_rule(model.layers(), [&](int layer) { return (layer + 1) % period != 0; }))
    config["sliding_window_pattern"] = period;
}

void write_one_window(const ModelSpec& model, Json& config) {
  const int window = layer_of(model, 0).window();
  config["sliding_window"] = window > 0 ? Json(window) : Json();
}

// Its list has a 1 for the layers that do have RoPE.
void read_smol(const Settings& config, ModelConfig& model) {
  const Json listed = config["no_rope_layers"];
  const auto is_flag = [](const Json& entry) { return entry == 0 || entry == 1; };
  if (!listed.is_null() && (!listed.is_array() || std::ssize(listed) < model.layers() ||
                            !std::all_of(listed.begin(), listed.end(), is_flag)))
    config.refuse("no_rope_layers",
                  fmt::format("it must have a 0 or a 1 for each of the {} layers", model.layers()));
  const auto lacks_rope = [&](int layer) {
    return listed.is_null() ? ends_period(config, "no_rope_layer_interval", layer) : listed[layer] == 0;
  };
  const bool is_on = config.flag("use_sliding_window");
  read_windows(
      config, model, [&](int layer) { return is_on && config.has("sliding_window") && lacks_rope(layer); },
      lacks_rope);
  if (model.window() > 0 && !is_on) config.refuse("use_sliding_window", "some layers have sliding_attention");
  if (std::ranges::all_of(model.pattern(), &proto::LayerConfig::has_position)) model.clear_rope();
}

void write_smol(const ModelSpec& model, Json& config) {
  const bool has_window = std::ranges::count(write_windows(model, config), true) > 0;
  config["use_sliding_window"] = has_window;
  if (!has_window) config["sliding_window"] = nullptr;
  for (int layer = 0; layer < model.layers(); ++layer)
    config["no_rope_layers"].push_back(layer_of(model, layer).has_rope() ? 1 : 0);
}

}  // namespace

const Translation kOneWindow{[](const Settings& config, ModelConfig& model) {
                               model.set_window(config.count_or("sliding_window", 0));
                             },
                             write_one_window};

// transformers takes a mistral that has layer_types for a ministral.
const Translation kMistralWindow{read_mistral, write_one_window};
const Translation kMinistralWindows{read_mistral, write_layer_types};
const Translation kQwenWindows{[](const Settings& config, ModelConfig& model) {
                                 read_qwen(config, model, [](int layer, int edge) { return layer >= edge; });
                               },
                               write_qwen};
const Translation kQwen2MoeWindows{
    [](const Settings& config, ModelConfig& model) {
      read_qwen(config, model, [](int layer, int edge) { return layer % 2 == 0 && layer < edge; });
    },
    [](const ModelSpec& model, Json& config) {
      write_qwen(model, config);
      config["max_window_layers"] = model.layers();
      if (config["sliding_window"].is_null()) config["sliding_window"] = 0;  // as transformers saves it
    }};
const Translation kSwitchedWindow{
    [](const Settings& config, ModelConfig& model) {
      model.set_window(config.flag("use_sliding_window") ? config.count_or("sliding_window", 0) : 0);
    },
    [](const ModelSpec& model, Json& config) {
      write_one_window(model, config);
      config["use_sliding_window"] = !config["sliding_window"].is_null();
    }};
const Translation kPeriodicWindows{read_periodic, write_periodic};

const Translation kAlternateWindows{[](const Settings& config, ModelConfig& model) {
                                      read_windows(config, model, [](int layer) { return layer % 2 == 0; });
                                    },
                                    write_layer_types};

const Translation kOlmoWindows{[](const Settings& config, ModelConfig& model) {
                                 read_windows(config, model, [](int layer) { return layer % 4 != 3; });
                               },
                               write_layer_types};

const Translation kSmolLayers{read_smol, write_smol};

}  // namespace kerf::huggingface
