#pragma once

#include <string>

#include "proto/config.pb.h"

namespace kerf {

// The keys that are set, as YAML that read_config turns back into the same config.
std::string to_yaml(const proto::Config& config);

}  // namespace kerf
