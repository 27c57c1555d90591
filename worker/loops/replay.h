#pragma once

#include <functional>

#include "parallel/mpi/world.h"
#include "proto/manifest.pb.h"
#include "proto/plan.pb.h"
#include "proto/report.pb.h"

namespace kerf {

// Every rank runs this. It takes the job's steps, with no evaluation or save, for as long as `goes_on` says
// so. Only rank 0 calls the two functions. `resumed` is the manifest of job.resume_from.
void replay(const proto::Job& job, proto::Manifest resumed, const World& world,
            const std::function<void(const std::string& kernels)>& on_ready,
            const std::function<bool(const proto::StepReport&)>& goes_on);

}  // namespace kerf
