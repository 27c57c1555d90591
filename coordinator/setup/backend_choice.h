#pragma once

#include <string>

#include "proto/cluster.pb.h"
#include "proto/config.pb.h"

namespace kerf {

struct BackendChoice {
  // train.device, train.dtype and parallel.transport are no longer `auto`.
  proto::Config config;
  // What was chosen and why, for the log.
  std::string explanation;
};

// Throws an InputError if the ranks lack what the config asks for.
BackendChoice choose_backend(const proto::Config& config, const proto::Cluster& cluster);

}  // namespace kerf
