#pragma once

#include <memory>

#include "parallel/mpi/collective.h"

namespace kerf {

// A way for a group of two or more to run its collectives. Members start them in the same order.
class Route {
 public:
  virtual ~Route() = default;

  // Adds its rounds to `unfinished`, and takes each off as it ends. The collective is not empty.
  virtual void start(const std::shared_ptr<const Collective>& collective, Unfinished& unfinished) = 0;
  // Does what can be done without waiting, and says whether that was anything.
  virtual bool advance() = 0;
  virtual bool busy() const = 0;

 protected:
  struct Round {
    std::shared_ptr<const Collective> collective;
    int64_t index = 0;
    Unfinished* unfinished = nullptr;
  };
};

// The shared-memory route for each member of a group whose members are threads of this process.
std::vector<std::unique_ptr<Route>> open_window_between_threads(int members);

}  // namespace kerf
