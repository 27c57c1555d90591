#pragma once

#include <vector>

#include "proto/plan.pb.h"
#include "worker/runtime/loaded_program.h"

namespace kerf {

// Counts the tokens that each expert gets in a step, on all ranks together. It reports them, and moves the
// routers' choice biases by them. For a dense model it does nothing.
class Balancer {
 public:
  Balancer(const proto::Job& job, Device& device);

  // For programs to add to.
  const Tensor& loads() const { return loads_; }

  // After the step's passes.
  void add_up(const Runtime& runtime) const;
  // Once the device has finished the step. It clears the loads for the next.
  void finish(const ParameterStore& store, proto::StepReport& row) const;

 private:
  void move_choice_bias(const ParameterStore& store, int layer, std::span<const float> loads) const;

  const ModelSpec& model_;
  float rate_;
  Device& device_;
  DeviceMemory memory_;
  Tensor loads_;  // [layers, experts]
};

}  // namespace kerf
