#pragma once

#include <optional>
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

// Sets train.instruction_set to one that every rank has: vectors of another width add in another order, and
// copies of a weight would drift apart. An exact run that has a better one is refused. `earlier` is the
// config of steps that these go on from or repeat. Returns a note if the set is not the expected one.
std::optional<std::string> choose_instruction_set(proto::Config& config, const proto::Cluster& cluster,
                                                  const proto::Config& earlier = {});

}  // namespace kerf
