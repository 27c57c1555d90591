#pragma once

#include <functional>
#include <optional>

#include "model/graph/matmul_padding.h"
#include "worker/backend/device.h"
#include "worker/kernels/cuda/kernels.h"

namespace kerf::cuda {

// Times each of some ways to run a matmul, on matrices of its own that have the forms of `like`'s. There is
// no answer if they do not fit on the card. `run` says whether the library took the call.
std::optional<size_t> find_fastest(Device& device, const Queue& queue, const Matmul& like, size_t candidates,
                                   const std::function<bool(size_t candidate, const Matmul&)>& run);

}  // namespace kerf::cuda
