#pragma once

#include "model/spec.h"

// From the switches that a config names to those of a model. Both steps throw an InputError, with the reason,
// for a combination that makes no sense.
namespace kerf {

inline constexpr int kUsualExpertsPerToken = 2;

// The config over its preset. A key of the preset's that the config's switches leave without effect is
// dropped; one of the config's own is refused.
proto::ModelConfig with_preset(const proto::ModelConfig& asked);

// In any of its layers.
bool uses(const proto::ModelConfig& model, proto::Position position);

// Fills in the defaults, some of which follow from the sizes.
void settle_switches(ModelSpec& model);

// What a config asks of a loaded model: its keys over that model's.
proto::ModelConfig over_loaded(const ModelSpec& loaded, const proto::ModelConfig& asked);
// For a message: the changed key and its value, after the user's own keys if those only led to it.
std::string as_written(const proto::ModelConfig& keys, const proto::Difference& change);

// How a model differs from the one that gives its weights, other than in RoPE's angles or by a larger
// vocabulary.
std::optional<proto::Difference> change_to_loaded(const ModelSpec& loaded, const ModelSpec& model);

}  // namespace kerf
