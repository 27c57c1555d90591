#pragma once

#include "worker/backend/device.h"

namespace kerf {

// Finds the largest score that an attention op's softmax takes, with that op's own kernel on any back end:
// for a large b, the log-sum-exp of b times the scores is b times their maximum.
class LargestLogit {
 public:
  LargestLogit(Device& device, int64_t most_heads);

  // It uses the memory of the op's results, so it comes just before the op. Infinite if a score is not
  // finite.
  double find(const Attention& op, const Frame& frame) const;

 private:
  struct Extremes {
    double least;
    double most;
  };

  // Of the log-sum-exps.
  Extremes attend(const Attention& op, const Frame& frame) const;

  Device& device_;
  DeviceMemory slopes_;
};

}  // namespace kerf
