#pragma once

#include <vector>

#include "worker/runtime/executor.h"
#include "worker/runtime/groups.h"

namespace kerf {

// Where the replicas' shares of a piece start, in its own rows, and where the last ends.
std::vector<int64_t> replica_cuts(const Holding& piece, int replicas);

// Completes the gradients that a step's passes leave on each rank. They are summed over the replicas in
// buckets, each as soon as the last micro-batch is done with it, and then over the ranks of a replica that
// share their parameter. Under a sharded optimizer a replica gets the sums of only its own rows.
class GradientSums {
 public:
  GradientSums(const Runtime& runtime, const Executor& executor, const Ownership& ownership,
               const Groups& groups);

  // An Executor::Progress.
  void start_ready(int chunk, int64_t node);
  void finish();

 private:
  // Later moments compare greater.
  struct Moment {
    int earlier_chunk;
    int64_t node;

    auto operator<=>(const Moment&) const = default;
  };
  // Columns of the store's gradients that are summed whole, or else the pieces of one cut matrix.
  struct Bucket {
    Moment ready;
    Range columns;
    std::vector<Holding> pieces;
  };

  void start(const Bucket& bucket);
  void wait_for_all();

  Runtime runtime_;
  const Ownership& ownership_;
  const Groups& groups_;
  std::vector<Bucket> buckets_;  // in one order on every replica
  size_t started_ = 0;
  std::vector<Ticket> tickets_;
};

}  // namespace kerf
