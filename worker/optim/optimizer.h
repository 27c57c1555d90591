#pragma once

#include "proto/config.pb.h"
#include "worker/runtime/groups.h"
#include "worker/runtime/loaded_program.h"

namespace kerf {

// Updates a rank's weights from their whole gradients, and clears those. Under a sharded optimizer each
// replica updates its own rows, and then gathers the others'.
class Optimizer {
 public:
  Optimizer(const proto::OptimizerConfig& config, const Runtime& runtime, const Ownership& ownership,
            const Groups& groups);

  // Adds this rank's term of the squared global norm to a float64.
  void add_squares(const Tensor& total) const;
  // A step's update, with no weights yet. `squares` is that term's sum over all ranks.
  AdamW rule_for(int step, double lr, const Tensor& squares) const;
  void update(AdamW adamw);

 private:
  // Returns the gather's ticket.
  Ticket update_own_rows(AdamW step, const Holding& piece) const;
  const proto::OptimizerConfig& config_;
  Runtime runtime_;
  const Ownership& ownership_;
  const Groups& groups_;
  std::vector<Holding> cut_pieces_;
  std::vector<Ticket> tickets_;
};

}  // namespace kerf
