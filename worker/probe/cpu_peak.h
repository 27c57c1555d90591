#pragma once

#include "parallel/mpi/world.h"

namespace kerf {

// All ranks measure their threads' float32 FLOP/s at once, for 20 ms. Rank 0 gets the sum, in which a thread
// counts as if it had a CPU to itself.
double measure_cpu_peak(const World& world, int threads);

}  // namespace kerf
