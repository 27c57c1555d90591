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

}  // namespace kerf
