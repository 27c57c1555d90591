#pragma once

#include <string>
#include <vector>

#include "proto/plan.pb.h"

// From train.steps, train.tokens or train.epochs to a job's steps, and all that follows from those.
namespace kerf {

// The one of those keys that is in use.
const char* length_key(const proto::TrainConfig& asked);

// Throws an InputError for a ramp or epochs that make no sense.
void check_length_keys(const proto::Config& asked);

// The step with which the job, going on from its start, has had the tokens or the epochs that were asked for.
int count_steps(const proto::TrainConfig& asked, const proto::Job& job);

// Gives the job that many steps, with the schedule and the evaluations for them.
void set_length(int steps, const proto::Config& asked, const proto::Manifest* resumed, proto::Job& job);

std::vector<std::string> notes_on_length(const proto::TrainConfig& asked, const proto::Job& job);

}  // namespace kerf
