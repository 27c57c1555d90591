#pragma once

#include <algorithm>

#include "core/range.h"
#include "proto/config.pb.h"

namespace kerf {

// The sequences in a step, counted from 1. On the ramp it is a multiple of the first.
inline int batch_at(const proto::TrainConfig& train, int64_t step) {
  if (step > train.ramp_steps()) return train.batch();
  const int first = train.first_batch();
  const int64_t on_line = first + int64_t{train.batch() - first} * (step - 1) / train.ramp_steps();
  return static_cast<int>(on_line - on_line % first);
}

inline int least_batch(const proto::TrainConfig& train) {
  return batch_at(train, 1);
}

inline int64_t samples_in(const proto::TrainConfig& train, Range steps) {
  int64_t samples = std::max<int64_t>(0, steps.size()) * train.batch();
  for (int64_t step = steps.begin; step < steps.end && step <= train.ramp_steps(); ++step)
    samples -= train.batch() - batch_at(train, step);
  return samples;
}

// Of the whole run.
inline int64_t samples_in(const proto::TrainConfig& train) {
  return samples_in(train, {1, int64_t{train.steps()} + 1});
}

// What those steps are worth in steps of the whole batch.
inline double whole_steps_in(const proto::TrainConfig& train, Range steps) {
  return static_cast<double>(samples_in(train, steps)) / train.batch();
}

}  // namespace kerf
