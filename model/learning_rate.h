#pragma once

#include "proto/config.pb.h"

namespace kerf {

// The learning rate at a step, counted from 1: a linear warm-up, and then the schedule, whose keys must be
// filled in.
double learning_rate(const proto::OptimizerConfig& config, int step, int steps);

}  // namespace kerf
