#pragma once

#include <vector>

#include "model/ownership.h"
#include "parallel/mesh.h"
#include "parallel/transport.h"

namespace kerf {

// The groups that a rank talks in. All ranks construct this together.
struct Groups {
  Group tensor;
  Group pipeline;
  Group data;
  Group everyone;
  std::vector<Group> shared;  // matching Ownership::shared

  Groups(Transport& transport, const Mesh& mesh, Coordinate at, const Ownership& ownership)
      : tensor(transport.join(mesh.tensor_group(at))),
        pipeline(transport.join(mesh.pipeline_group(at), Traffic::transfers)),
        data(transport.join(mesh.data_group(at))),
        everyone(transport.join(mesh.all_ranks(), Traffic::scalars)) {
    for (const SharedHoldings& holdings : ownership.shared) shared.push_back(transport.join(holdings.ranks));
  }
};

}  // namespace kerf
