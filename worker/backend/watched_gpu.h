#pragma once

#include <memory>

#include "parallel/pulse.h"
#include "worker/backend/device.h"

namespace kerf {

// The same device, with every call shown to the watchdog as a wait: the driver spins on a wedged GPU, which
// would otherwise pass for work. `note` ends its description.
std::unique_ptr<Device> watch_gpu(std::unique_ptr<Device> gpu, Pulse& pulse, const std::string& note);

}  // namespace kerf
