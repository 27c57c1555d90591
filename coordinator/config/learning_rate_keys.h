#pragma once

#include "proto/config.pb.h"

namespace kerf {

// Fills in the keys of the learning-rate schedule whose defaults follow from optimizer.lr and train.steps. A
// key of another schedule is an InputError.
void fill_learning_rate_keys(proto::Config& config);

}  // namespace kerf
