#pragma once

#include <string>
#include <vector>

#include "worker/backend/device.h"

namespace kerf::test {

// Models in protobuf's text form: every preset, and the switches that none of them has.
std::vector<std::string> decoding_cases();

// Reads a sequence through the caches in runs of several lengths, and holds the logits after each run against
// those of the training graph's one pass over all so far, on the CPU.
void check_cached_decoding(Device& device, const std::string& switches);

}  // namespace kerf::test
