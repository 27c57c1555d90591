#pragma once

#include "parallel/mpi/world.h"

namespace kerf {

// A terminal that closes sends mpirun SIGHUP twice, through the shell and the kernel, so mpirun exits at
// once. Open MPI then ends each rank as it loses its launcher. After this call, a rank whose terminal has
// hung up gets SIGHUP instead. It does nothing on several hosts, whose daemons kill their ranks anyway.
void outlive_hang_up(const World& world);

}  // namespace kerf
