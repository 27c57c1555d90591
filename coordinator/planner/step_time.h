#pragma once

#include "coordinator/planner/trial.h"
#include "proto/report.pb.h"

namespace kerf {

// The passes as the simulator plays them, the step's collectives, and the update.
double step_seconds(const Trial& trial, const Cuts& cuts);

// Whether that is with a sharded optimizer's all-gathers behind the forward pass, which it is if that is
// faster.
bool overlaps_all_gather(const Trial& trial, const Cuts& cuts);

// Those passes. Of a great many micro-batches, only some are played.
struct PlayedPasses {
  int micro_batches = 0;
  Schedule schedule;
  std::vector<StageTime> times;
  Timeline timeline;
};
PlayedPasses play_passes(const Trial& trial, const Cuts& cuts);

// Of the mean rank. The bubble is what it would still wait if exchanges took no time.
proto::Account split_step(const Trial& trial, const Cuts& cuts);

// What the step takes at least, however it is cut. This needs no simulation.
double least_step_seconds(const Trial& trial);

}  // namespace kerf
