#pragma once

#include <span>

#include "parallel/transport.h"
#include "worker/state/parameter_store.h"

namespace kerf {

// What an exact run does between completing its wide sums and the update.
class ExactGradient {
 public:
  // `elements` is at least the number that all ranks own together.
  ExactGradient(Device& device, const ParameterStore& store, int64_t elements);

  // Rounds the sums into the gradients, and clears them.
  void round() const;
  // The square of the norm of what the group's ranks own, or not a number if a sum was out of range. It waits
  // for the device.
  double find_squares(std::span<const Holding> owned, Transport& transport, Group group) const;

 private:
  Device& device_;
  const ParameterStore& store_;
  SquareLimbs limbs_;
  DeviceMemory totals_;
};

}  // namespace kerf
