#pragma once

#include <memory>
#include <set>

#include "core/cuda/runtime.h"
#include "parallel/nccl_terms.h"

namespace kerf {

// The SMs that NCCL may be using.
struct SmClaims {
  int now = 0;  // for the groups whose latest exchange has not been waited for
  // What `now` can be with at most one group of transfers and one of collectives under way.
  std::set<int> usual{0};
};

// A transport for tensors on the current GPU. An exchange starts after the work on `compute` so far, and a
// wait holds back that stream, not the host. `host` carries NCCL's set-up.
std::unique_ptr<Transport> make_nccl_transport(Transport& host, RankPlace place, cuda::Stream& compute,
                                               SmClaims& claims);

}  // namespace kerf
