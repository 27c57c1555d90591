#pragma once

#include "parallel/mpi/world.h"
#include "worker/runtime/role.h"
#include "worker/state/parameter_store.h"

namespace kerf {

// Ranks that hold the same slice of a weight or a moment keep the same bits, unless their hardware is faulty.
// All ranks call this together, with no all-gather under way. If any copies differ, it returns which and
// where on every rank; otherwise nothing.
std::string find_unequal_copies(const proto::Config& config, const World& world, const Role& role,
                                Device& device, const ParameterStore& store);

}  // namespace kerf
