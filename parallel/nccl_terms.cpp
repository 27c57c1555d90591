#include "parallel/nccl_terms.h"

#include <unistd.h>

namespace kerf {

void set_nccl_variables() {
  // Without this, NCCL does not promise that communicators which run at once never deadlock.
  ::setenv("NCCL_LAUNCH_ORDER_IMPLICIT", "1", 0);
  // Otherwise each algorithm takes its buffers when some size of message first needs it, at any step.
  ::setenv("NCCL_RUNTIME_CONNECT", "0", 0);
  if (nccl_may_share_a_gpu()) ::setenv("NCCL_HOSTID", fmt::format("kerf-test-{}", ::getpid()).c_str(), 1);
}

}  // namespace kerf
