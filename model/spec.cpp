#include "model/spec.h"

#include <fmt/core.h>

#include <cmath>
#include <cstdlib>

namespace kerf {
namespace {

// An entry that names a scaling takes none of the model's scaling keys.
proto::RopeConfig rope_under(const ModelSpec& model, const proto::RopeConfig& own) {
  proto::RopeConfig rope = model.rope();
  if (own.has_scaling()) {
    rope.set_scaling(proto::ROPE_SCALING_NONE);
    settle_rope(model, rope);
  }
  if (own.has_fraction()) rope.clear_dims();
  proto::overlay(rope, own);
  settle_rope(model, rope);
  return rope;
}

bool differ_by_rounding(const proto::Difference& difference) {
  char* end = nullptr;
  const double before = std::strtod(difference.before.c_str(), &end);
  return *end == '\0' && std::abs(std::strtod(difference.after.c_str(), nullptr) - before) < 1e-12 * before;
}

// Without what may change, and what layer_of covers.
ModelSpec lasting_keys(ModelSpec model) {
  const auto* keys = ModelSpec::descriptor();
  for (int i = 0; i < keys->field_count(); ++i) {
    if (keys->field(i)->options().GetExtension(proto::rule).changeable())
      ModelSpec::GetReflection()->ClearField(&model, keys->field(i));
  }
  model.mutable_lora()->clear_dropout();
  if (count_expert_layers(model) == model.layers()) model.clear_ffn_width();
  model.clear_dense_layers();
  model.clear_window();
  model.clear_stride();
  model.clear_rope();
  model.clear_pattern();
  return model;
}

}  // namespace

proto::LayerConfig entry_of(const ModelSpec& model, int64_t layer) {
  int64_t period = 0;
  for (const proto::LayerConfig& entry : model.pattern()) period += std::max(1, entry.repeat());
  int64_t left = layer % std::max<int64_t>(1, period);
  for (const proto::LayerConfig& entry : model.pattern()) {
    left -= std::max(1, entry.repeat());
    if (left < 0) return entry;
  }
  return {};
}

LayerSpec layer_under(const ModelSpec& model, const proto::LayerConfig& entry) {
  LayerSpec layer;
  layer.set_window(entry.has_window() ? entry.window() : model.window());
  layer.set_stride(entry.has_stride() ? entry.stride() : model.stride());
  if (layer.window() == 0) layer.set_stride(0);
  const proto::Position position = entry.has_position() ? entry.position() : model.position();
  layer.set_position(is_absolute(position) ? proto::POSITION_NONE : position);
  if (position == proto::POSITION_ROPE) *layer.mutable_rope() = rope_under(model, entry.rope());
  return layer;
}

LayerSpec layer_of(const ModelSpec& model, int64_t layer) {
  LayerSpec spec = layer_under(model, entry_of(model, layer));
  if (model.experts() > 0) spec.set_dense(!has_experts(model, layer));
  return spec;
}

int64_t count_expert_layers(const ModelSpec& model) {
  int64_t count = 0;
  for (int64_t layer = 0; layer < model.layers(); ++layer) count += has_experts(model, layer) ? 1 : 0;
  return count;
}

bool is_gated(proto::Activation activation) {
  switch (activation) {
    case proto::ACTIVATION_SWIGLU:
    case proto::ACTIVATION_CLAMPED_SWIGLU:
    case proto::ACTIVATION_GEGLU:
    case proto::ACTIVATION_GEGLU_TANH:
    case proto::ACTIVATION_REGLU:
    case proto::ACTIVATION_GLU:
    case proto::ACTIVATION_BILINEAR: return true;
    default: return false;
  }
}

double usual_amplitude(const proto::RopeConfig& rope) {
  const double stretch = std::log(std::max(1.0, rope.factor()));
  if (rope.scaling() == proto::ROPE_SCALING_YARN) return 1 + 0.1 * stretch;
  return std::sqrt(1 + stretch / std::log(std::max(2, rope.original_positions())));
}

void settle_rope(const ModelSpec& model, proto::RopeConfig& rope) {
  proto::fill_defaults(rope);
  if (!rope.has_dims()) {
    const double fraction = rope.has_fraction() ? rope.fraction() : (model.latent() ? 0.5 : 1);
    const auto pairs = static_cast<int>(fraction * model.head_dim() / 2 + 1e-9);
    rope.set_dims(fraction == 1 ? model.head_dim() : 2 * std::max(1, pairs));
  }
  rope.clear_fraction();

  const bool is_yarn = rope.scaling() == proto::ROPE_SCALING_YARN;
  const bool is_longrope = rope.scaling() == proto::ROPE_SCALING_LONGROPE;
  if (rope.scaling() == proto::ROPE_SCALING_NONE) rope.clear_factor();
  if (is_yarn || rope.scaling() == proto::ROPE_SCALING_LLAMA3) {
    if (!rope.has_slow_turns()) rope.set_slow_turns(1);
    if (!rope.has_fast_turns()) rope.set_fast_turns(is_yarn ? 32 : 4);
  } else {
    if (!is_longrope) rope.clear_original_positions();
    rope.clear_slow_turns();
    rope.clear_fast_turns();
  }
  is_yarn ? rope.set_truncate(rope.truncate() || !rope.has_truncate()) : rope.clear_truncate();
  if (!rope.has_amplitude()) rope.set_amplitude(usual_amplitude(rope));
  if (!is_yarn && !is_longrope) rope.clear_amplitude();
  if (is_longrope) return;
  rope.clear_short_factors();
  rope.clear_long_factors();
}

std::optional<proto::Difference> architecture_change(const ModelSpec& stored, const ModelSpec& wanted) {
  ModelSpec before = lasting_keys(stored);
  ModelSpec after = lasting_keys(wanted);
  if (before.position() != proto::POSITION_LEARNED || after.position() != proto::POSITION_LEARNED) {
    before.clear_max_positions();
    after.clear_max_positions();
  }
  if (!is_absolute(before.position()) && !is_absolute(after.position()))
    after.set_position(before.position());
  if (!before.has_ffn_width() || !after.has_ffn_width()) {  // one has no dense layer, which shows below
    before.clear_ffn_width();
    after.clear_ffn_width();
  }
  for (const proto::Difference& difference : proto::differences(before, after)) {
    if (!differ_by_rounding(difference)) return difference;
  }
  const bool patterned = stored.pattern_size() + wanted.pattern_size() > 0 || stored.experts() > 0;
  for (int64_t layer = 0; layer < (patterned ? stored.layers() : 1); ++layer) {
    for (proto::Difference& difference :
         proto::differences(layer_of(stored, layer), layer_of(wanted, layer))) {
      if (differ_by_rounding(difference)) continue;
      if (difference.key == "dense" && stored.dense_layers() != wanted.dense_layers())
        return proto::Difference{"dense_layers", std::to_string(stored.dense_layers()),
                                 std::to_string(wanted.dense_layers())};
      if (patterned) difference.after += fmt::format(" in layer {}", layer);
      return difference;
    }
  }
  return std::nullopt;
}

}  // namespace kerf
