#pragma once

#include "model/spec.h"

namespace kerf {

// Fills in the keys that keep a model's experts evenly loaded. Throws an InputError for one that would have
// no effect.
void fill_balance_keys(const ModelSpec& model, proto::TrainConfig& train);

}  // namespace kerf
