#pragma once

#include <string>

namespace kerf {

// What `kerf --version` prints. It tries to load the CUDA plug-in, with or without a driver.
std::string describe_version();

}  // namespace kerf
