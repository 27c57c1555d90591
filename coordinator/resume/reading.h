#pragma once

#include <string>

#include "checkpoint/run_folder.h"
#include "core/range.h"
#include "proto/plan.pb.h"

// Which samples each step of a run takes. Checkpoints are pruned, and a resume may change the batch or the
// data, so the run's reading.jsonl has a line for each launch or rewind that read otherwise than the one
// before. A *reading* is a Job with no more in it than decides the samples from its start on.
namespace kerf {

// As many as a checkpoint's name has digits for.
inline constexpr int kMostSteps = 99999999;

// In words, all that decides which tokens a sample's number stands for. Rewinds store it.
std::string sample_order(const proto::Job& reading);

// That of the steps after a checkpoint, had the run gone on.
proto::Job reading_at(const proto::Manifest& manifest);

// Adds to the samples that are to be passed over.
void leave_out(proto::Progress& progress, Range samples);

// The job holds from its start on, in place of whatever was recorded for those steps.
void record_reading(const RunFolder& run, const proto::Job& job);

// The reading of a step that the run has taken or would take, with its start just before that step, and the
// data where it was last seen. If the run has no such step, that is an InputError.
proto::Job reading_of_step(const RunFolder& run, int step);

// The steps after which the run went on with other data.
std::vector<int> steps_before_new_data(const RunFolder& run);

// Those of a reading's first step.
Range samples_of(const proto::Job& reading);

}  // namespace kerf
