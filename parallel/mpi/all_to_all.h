#pragma once

#include <functional>

#include "parallel/mpi/messages.h"
#include "parallel/transport.h"

namespace kerf {

// Posts one message to each member, of the rows that it needs or has a term for, packed. Returns what must be
// done once they have all ended. A combine adds to the member's own term those of the others, in their order.
std::function<void()> post_all_to_all(const AllToAll& exchange, MPI_Comm group, Membership place,
                                      Messages& messages, Unfinished& unfinished);

}  // namespace kerf
