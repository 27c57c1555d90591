#pragma once

#include <span>
#include <vector>

#include "parallel/schedule.h"

namespace kerf {

// How long one stage computes on one micro-batch, in any unit.
struct StageTime {
  double forward = 1;
  double backward = 2;
  double weights = 0;
  double transfer = 0;  // of its output to the next stage, or of that one's gradient back

  double of(Pass pass) const {
    return pass == Pass::forward ? forward : (pass == Pass::backward ? backward : weights);
  }
  double total() const { return forward + backward + weights; }
  StageTime& operator+=(const StageTime& more) {
    forward += more.forward;
    backward += more.backward;
    weights += more.weights;
    return *this;
  }
};

// A unit of time for each matmul: the forward pass has one, and the backward pass two, in one pass or two.
std::vector<StageTime> nominal_times(const Schedule& schedule);

struct Timeline {
  std::vector<std::vector<double>> finish;  // [rank][action]
  double length = 0;
  double bubble = 0;  // the share of it in which the mean rank is idle
};

// Plays a schedule, and throws if it cannot finish. A pass waits for the pass that feeds it, and then for its
// transfer, which queues behind the rank's earlier ones in that direction. The last micro-batch takes
// `last_share` of the times.
//
// A schedule that lists its transfers is played to prove that it finishes. They then take no time, but are
// unbuffered: a rank stands at one until its peer stands at the other end.
Timeline simulate(const Schedule& schedule, std::span<const StageTime> times, double last_share = 1);

}  // namespace kerf
