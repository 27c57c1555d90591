#pragma once

#include <optional>

#include "core/range.h"
#include "proto/config.pb.h"
#include "proto/fields.h"

namespace kerf {

// An architecture, as size_model makes it: a model config in which every size and switch that has an effect
// is set, and the others are not. Nor are `from`, `params`, `active_params`, `aspect_ratio`, `bias`,
// `dropout` and `rope.fraction`. `preset` only says which family to export it as first.
using ModelSpec = proto::ModelConfig;

// One layer's span and position: the model's, under its entry of the pattern. `position` is a scheme that
// acts in attention, or none; `rope` is whole if that is rope, and otherwise absent; `stride` is 0 without a
// window; `dense` is set only beside experts.
using LayerSpec = proto::LayerConfig;
proto::LayerConfig entry_of(const ModelSpec& model, int64_t layer);
LayerSpec layer_of(const ModelSpec& model, int64_t layer);
LayerSpec layer_under(const ModelSpec& model, const proto::LayerConfig& entry);

// The size of a query or key head.
inline int64_t key_dim(const ModelSpec& model, const LayerSpec& layer) {
  return model.head_dim() + (model.latent() ? layer.rope().dims() : 0);
}
inline int64_t value_dim(const ModelSpec& model) {
  return model.latent() ? model.value_dim() : model.head_dim();
}

bool is_gated(proto::Activation activation);

inline bool has_experts(const ModelSpec& model, int64_t layer) {
  return model.experts() > 0 && layer >= model.dense_layers() && !entry_of(model, layer).dense();
}

int64_t count_expert_layers(const ModelSpec& model);

// The inner sizes of the MLPs that a token goes through, in a layer that has experts if any has.
inline double active_ffn_width(const ModelSpec& model) {
  return model.experts() == 0
             ? model.ffn_width()
             : 1.0 * model.experts_per_token() * model.expert_width() + model.shared_expert_width();
}
// Whether the scheme is added to the embedding.
inline bool is_absolute(proto::Position position) {
  return position == proto::POSITION_LEARNED || position == proto::POSITION_SINUSOIDAL;
}

// Of a scaling that has one: yarn or longrope.
double usual_amplitude(const proto::RopeConfig& rope);
// Fills in a RoPE's defaults, and clears the keys that its scaling does not read.
void settle_rope(const ModelSpec& model, proto::RopeConfig& rope);

// The first difference that would make stored weights mean something else. Patterns are compared layer by
// layer, and scales to within rounding.
std::optional<proto::Difference> architecture_change(const ModelSpec& stored, const ModelSpec& wanted);

// Stages are cut between units. Unit 0 is the embedding, unit i + 1 is layer i, and the last is the output
// head.
inline Range all_units(const ModelSpec& model) {
  return {0, model.layers() + 2};
}

inline Range layers_in(const ModelSpec& model, Range units) {
  return intersect(units.shifted(-1), {0, model.layers()});
}

}  // namespace kerf
