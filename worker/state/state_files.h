#pragma once

#include "checkpoint/stored_model.h"
#include "proto/plan.pb.h"
#include "worker/state/parameter_store.h"

// From the disk or the seed to a rank's parameter store, through little host memory.
namespace kerf {

// Reads this rank's slices of the weights. The store need hold nothing else.
void load_weights(StoredModel& source, Device& device, const ParameterStore& store);

// Draws the initial weights, or reads this rank's slices from where the job starts. `resumed` is the manifest
// of job.resume_from.
void load_state(const proto::Job& job, Device& device, const ParameterStore& store,
                proto::Manifest resumed = {});

}  // namespace kerf
