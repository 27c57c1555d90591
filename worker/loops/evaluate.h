#pragma once

#include "parallel/mpi/world.h"
#include "proto/plan.pb.h"
#include "proto/report.pb.h"

namespace kerf {

// Every rank runs this, and gets the loss over every sample of the job's validation data. It holds the
// weights alone, and writes nothing.
proto::EvalReport evaluate(const proto::Job& job, const World& world);

}  // namespace kerf
