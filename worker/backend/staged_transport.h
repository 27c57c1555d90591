#pragma once

#include <memory>

#include "parallel/transport.h"
#include "worker/backend/device.h"

namespace kerf {

// A transport for tensors on a device, which copies them through host memory and `host`, where this rank's
// number is `rank`. Every start waits for the device, so it is slow; but it works where NCCL does not, as
// when ranks share a card.
std::unique_ptr<Transport> make_staged_transport(Device& device, Transport& host, int rank);

}  // namespace kerf
