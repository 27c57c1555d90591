#pragma once

#include "core/range.h"
#include "data/batch_ramp.h"
#include "proto/plan.pb.h"

namespace kerf {

// At the job's start.
proto::DataCursor cursor_of(const proto::Job& job);
// That of the steps after a checkpoint, had the run gone on.
proto::DataCursor cursor_at(const proto::Manifest& manifest);

// The samples of the step after `progress`: the first `batch` in a row of which none is to be left out. The
// skipped ranges are in the order of their beginnings.
Range next_samples(const proto::Progress& progress, int batch);
inline Range next_samples(const proto::Progress& progress, const proto::TrainConfig& train) {
  return next_samples(progress, batch_at(train, progress.step() + 1));
}

inline Range next_samples(const proto::DataCursor& cursor) {
  return next_samples(cursor.start(), cursor.config().train());
}

}  // namespace kerf
