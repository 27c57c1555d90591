#pragma once

#include <optional>
#include <string>

#include "proto/plan.pb.h"

// How much of a run goes on evaluating.
namespace kerf {

// Sets job.eval_samples. Left to kerf, they keep evaluation under a tenth of the run, and stay as they were
// at the checkpoint, so that the losses can be compared.
void choose_eval_samples(proto::Job& job, const proto::Manifest* stored);

// For a job that is only planned. It learns their number if the data is there, as token files.
void count_validation_samples(proto::Job& job);

// Adds evaluation to a planned job's times, if it has any and their size is known.
void plan_evaluations(proto::Job& job);

// For the log, if the job evaluates.
std::optional<std::string> describe_evaluations(const proto::Job& job);

}  // namespace kerf
