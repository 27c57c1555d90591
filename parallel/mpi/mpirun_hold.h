#pragma once

#include <functional>
#include <thread>

#include "parallel/mpi/world.h"

namespace kerf {

// On Ctrl-C, SIGHUP or SIGTERM, Open MPI's mpirun sends the ranks SIGTERM, and SIGKILL soon after. No
// rank can ask for longer, so if this still exists just before that, rank 0 holds mpirun until it goes.
//
// mpirun does the same when a rank has died. Nothing can be saved then, so it is held only while all ranks
// are heard from.
class MpirunHold {
 public:
  // `terminator` gives the process that sent this one SIGTERM, or 0.
  MpirunHold(const World& world, std::function<int()> terminator);

 private:
  std::jthread watcher_;
};

}  // namespace kerf
