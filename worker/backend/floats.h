#pragma once

#include <span>

#include "worker/backend/device.h"

// Between float32 on the host and a contiguous float32 or bf16 tensor on a device.
namespace kerf {

void upload_floats(Device& device, std::span<const float> values, const Tensor& to);
void download_floats(Device& device, const Tensor& from, std::span<float> values);

}  // namespace kerf
