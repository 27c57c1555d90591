#pragma once

#include <string>

#include "checkpoint/run_folder.h"
#include "core/range.h"
#include "data/cursor.h"

// Which samples each step of a run takes. Checkpoints are pruned, and a resume may change the batch or the
// data, so the run's reading.jsonl has a cursor for each launch or rewind that read otherwise than the one
// before.
namespace kerf {

// As many as a checkpoint's name has digits for.
inline constexpr int kMostSteps = 99999999;

// In words, all that decides which tokens a sample's number stands for. Rewinds store it.
std::string sample_order(const proto::DataCursor& cursor);

// Adds to the samples that are to be passed over.
void leave_out(proto::Progress& progress, Range samples);

// The cursor holds from its start on, in place of whatever was recorded for those steps.
void record_cursor(const RunFolder& run, const proto::DataCursor& cursor);

// The cursor of a step that the run has taken or would take, with its start just before that step, and the
// data where it was last seen. If the run has no such step, that is an InputError.
proto::DataCursor cursor_of_step(const RunFolder& run, int step);

// The steps after which the run went on with other data.
std::vector<int> steps_before_new_data(const RunFolder& run);

}  // namespace kerf
