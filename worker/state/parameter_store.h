#pragma once

#include <array>

#include "model/state/state_layout.h"
#include "worker/backend/device.h"

namespace kerf {

// A rank's weights, gradients and moments, each in one flat buffer as a StateLayout says. Under bf16 compute,
// kernels read a bf16 copy of the matrices, which is all that there is of those that it does not train.
class ParameterStore {
 public:
  // With weights alone, the gradients and moments are null tensors.
  enum class Contents : uint8_t { training_state, weights_only };

  ParameterStore(Device& device, StateLayout layout, DType compute,
                 Contents contents = Contents::training_state, bool is_exact = false);

  const StateLayout& layout() const { return layout_; }
  const std::vector<Parameter>& parameters() const { return layout_.parameters(); }

  // Each of these is one row.
  Tensor all(State state) const;
  Tensor all_gradients() const {
    return Tensor::dense(gradients_.get(), DType::float32, 1, layout_.gradient_size());
  }
  // What programs add to: the gradients, or wide sums that an exact run rounds into them.
  Tensor gradient_sums() const {
    return sums_ ? Tensor::dense(sums_.get(), DType::float64, 1, layout_.gradient_size()) : all_gradients();
  }
  // Null for float32 compute.
  Tensor compute_copy() const { return Tensor::dense(copy_.get(), DType::bfloat16, 1, layout_.held_size()); }

  // A parameter, a holding or what the rank holds of a bucket, within a row that lies as the gradients do.
  Tensor part(const Tensor& all, size_t parameter) const;
  Tensor part(const Tensor& all, const Holding& holding) const;
  Tensor part(const Tensor& all, const Bucket& bucket) const;

  // What kernels read of a parameter, and of a sharded bucket.
  Tensor compute_weights(size_t parameter) const;
  Tensor compute_weights(const Bucket& bucket) const {
    return part(copy_ ? compute_copy() : all(State::weight), bucket);
  }

  bool keeps(State state, const Bucket& bucket) const;
  // Where it keeps that state of some rows that it updates. Elements are numbered as in the full layout, and
  // start in that bucket.
  Tensor state(State state, const Holding& holding) const;
  Tensor state(State state, const Bucket& bucket, Range elements) const;

 private:
  Tensor part(const Tensor& all, const Bucket& bucket, Range elements, int64_t cols) const;
  bool is_compact(State state) const {
    return state != State::weight || compute_ != DType::float32 || layout_.shards_weights();
  }

  StateLayout layout_;
  DType compute_;
  bool trains_;
  std::array<DeviceMemory, kAllStates.size()> states_;
  DeviceMemory gradients_;
  DeviceMemory sums_;
  DeviceMemory copy_;
};

}  // namespace kerf
