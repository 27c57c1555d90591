#pragma once

#include <functional>

#include "parallel/mpi/world.h"
#include "proto/plan.pb.h"
#include "proto/report.pb.h"

namespace kerf {

// Called on rank 0 alone, between steps. If it throws, the whole job ends with that error.
using ReportSink = std::function<void(const proto::Report&)>;

enum class Ending : uint8_t { done, stopped_early };

// Every rank runs this, from the job's start to its last step or a request to stop. Either way the last step
// that it takes is saved. `resumed` is the manifest of job.resume_from.
Ending train(const proto::Job& job, proto::Manifest resumed, const World& world, const ReportSink& sink);

}  // namespace kerf
