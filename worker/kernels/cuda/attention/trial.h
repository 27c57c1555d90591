#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>

#include "worker/backend/device.h"
#include "worker/kernels/cuda/kernels.h"

namespace kerf::cuda {

// Runs one pass: the backward one if the tensors have gradients.
using AttentionPass = std::function<void(const AttentionTensors&)>;

// Fills memory on the device with NaNs.
using Spoil = std::function<void(void* memory, int64_t bytes)>;

// Runs the forward pass both ways, and the backward one too if `like` has gradients, on random bf16 inputs
// with its sizes and strides. Unless the mask is plain causal, it does so with about each of those numbers of
// documents. If they differ by more than rounding, says where.
std::optional<std::string> find_disagreement(Device& device, const AttentionShape& shape,
                                             const AttentionTensors& like, const std::set<int64_t>& documents,
                                             const Spoil& spoil, const AttentionPass& one,
                                             const AttentionPass& other);

}  // namespace kerf::cuda
