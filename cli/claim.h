#pragma once

#include <memory>

#include "coordinator/resume/run_lock.h"
#include "parallel/mpi/world.h"
#include "proto/config.pb.h"

namespace kerf {

// Locks run.dir for this job unless it is another tool's, and checks that every rank sees that very folder
// and rank 0's data files. If not, a JobError names each host that fails. Every rank calls it, and rank 0's
// config is the one that counts.
std::unique_ptr<RunLock> claim_run(const World& world, proto::Config config, const fs::path& config_path);

}  // namespace kerf
