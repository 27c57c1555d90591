#pragma once

#include "core/range.h"
#include "proto/config.pb.h"

namespace kerf {

// Whether the config asks for a save after any of those steps, which count from 1. Every stop has one
// besides.
inline bool is_save_due_in(const proto::CheckpointConfig& config, Range steps) {
  const auto has_multiple = [&](int every) { return every > 0 && round_up(steps.begin, every) < steps.end; };
  return has_multiple(config.every()) || has_multiple(config.milestone_every());
}

// What a sample costs to evaluate, against training on it.
inline constexpr double kForwardShare = 1.0 / 3;

// How many of those steps are followed by an evaluation, if there is validation data.
inline int64_t evaluations_in(const proto::TrainConfig& config, Range steps) {
  if (steps.empty()) return 0;
  const int every = config.eval_every();
  const int64_t regular = every > 0 ? (steps.end - 1) / every - (steps.begin - 1) / every : 0;
  const bool has_last = steps.contains(config.steps()) && (every == 0 || config.steps() % every != 0);
  return regular + (has_last ? 1 : 0);
}

}  // namespace kerf
