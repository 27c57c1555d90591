#pragma once

#include <sys/types.h>

#include <chrono>
#include <string>

namespace kerf {

// Open MPI's mpirun, if it started this process from this host. Otherwise 0.
pid_t find_mpirun();
// From its SIGTERM to its SIGKILL.
std::chrono::milliseconds grace_of(pid_t mpirun);
// The path of the terminal that such an mpirun has for that stream. Empty if there is none.
std::string terminal_of_mpirun(int descriptor);

// After an abort, Open MPI's mpirun waits for every host's daemon, which over a cut link takes until TCP
// gives up. If it started this process from this host, this does what a repeated Ctrl-C does: it exits at
// once with status 1, and the daemons that it can reach end their ranks.
void force_mpirun_to_end();

}  // namespace kerf
