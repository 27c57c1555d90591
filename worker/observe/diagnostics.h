#pragma once

#include <map>
#include <string>
#include <vector>

#include "parallel/mpi/world.h"
#include "proto/plan.pb.h"
#include "worker/observe/largest_logit.h"
#include "worker/optim/optimizer.h"
#include "worker/runtime/role.h"

namespace kerf {

// Measures a step from the inside: each unit's gradient and update norms, each layer's largest attention
// logit, and log Z. It uses the kernels that training has, and writes nothing that training reads.
class Diagnostics {
 public:
  Diagnostics(const proto::Job& job, const World& world, Device& device, const Role& role);

  // Until `finish`. At other times the next does nothing.
  void begin();
  void look_before(const Kernel& kernel, const Frame& frame, const Graph& graph);

  // These come before the optimizer finds its directions, and between that and its update.
  void measure_gradients(const ParameterStore& store);
  void measure_updates(const ParameterStore& store, const Optimizer& optimizer, const UpdateStep& step);
  // All ranks call this together, and rank 0's row gets the results.
  void finish(proto::StepReport& row, int64_t targets);

 private:
  // One rank's terms for one unit.
  struct UnitTerms {
    double gradient_squares = 0;
    double update_squares = 0;
    double largest_logit = 0;
    double log_z_sum = 0;
  };

  Tensor totals() const;
  Tensor total_of(const Holding& holding, int64_t column) const;
  void add_update_squares(const ParameterStore& store, const Optimizer& optimizer, const UpdateStep& step,
                          const Holding& part, const Tensor& sum);
  void add_log_z(const Tensor& stats, std::span<const int32_t> batch);

  const World& world_;
  Device& device_;
  const Role& role_;
  std::map<std::string, int64_t> unit_of_;  // by tensor: the first that uses it
  int64_t units_;
  int64_t piece_elements_;
  LargestLogit largest_logit_;
  DeviceMemory totals_;           // float64 [units, 2]: the squares of the gradient and of the update
  DeviceMemory copies_;           // of a piece's gradient and states
  std::vector<UnitTerms> terms_;  // by unit; none outside a step
};

}  // namespace kerf
