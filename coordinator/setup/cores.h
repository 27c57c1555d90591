#pragma once

#include <optional>
#include <string>
#include <vector>

#include "proto/cluster.pb.h"

namespace kerf {

// Threads for each rank: every CPU is shared evenly among the ranks of its host that may run on it, and so is
// a quota of CPU time.
std::vector<int> share_cores(const proto::Cluster& cluster);

// While the other ranks wait for it.
int threads_of_coordinator(const proto::Cluster& cluster);

// Advice, if the ranks of some host are bound to at most half of its CPUs, as mpirun binds one or two ranks.
std::optional<std::string> idle_cores_note(const proto::Cluster& cluster);

}  // namespace kerf
