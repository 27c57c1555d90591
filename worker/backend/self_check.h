#pragma once

#include "core/disk_cache.h"
#include "core/dtype.h"

namespace kerf {

// Takes a training step of a few tiny models on the rank's GPU and on the CPU, and throws if they differ by
// more than rounding. Between them the models use every kernel of training. It does nothing if `passed` says
// that this card and build have been through it. Returns which of these happened, for the log.
std::string check_gpu_once(const DiskCache& passed, int rank_on_host, DType compute);

}  // namespace kerf
