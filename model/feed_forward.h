#pragma once

#include <string>

#include "model/stage_parts.h"

namespace kerf {

// A layer's MLP, or its mixture of experts. `name` is the layer's, with its dot.
Branch feed_forward_branch(StageParts& parts, int64_t layer, const std::string& name);

// The tensor that `train.balance_rate` moves.
std::string choice_bias_name(int64_t layer);

}  // namespace kerf
