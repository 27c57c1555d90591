#pragma once

#include <array>
#include <vector>

#include "checkpoint/stored_model.h"
#include "model/ownership.h"
#include "worker/backend/device.h"

namespace kerf {

// A rank's weights, gradients and moments, each in one flat buffer, so that the optimizer and the sums over
// replicas take them in sweeps. Gaps between parameters stay zero.
//
//   the full layout      | vectors | whole matrices | matrices that a sharded optimizer cuts ............ |
//   the compact layout   | vectors | whole matrices | this replica's rows of those |
//
// Moments have the compact layout. So have the float32 weights under bf16 compute: the kernels then read a
// bf16 copy of the matrices, which has the full layout, as the gradients do.
class ParameterStore {
 public:
  // With weights alone, the gradients and moments are null tensors.
  enum class Contents : uint8_t { training_state, weights_only };

  ParameterStore(Device& device, std::vector<Parameter> parameters, DType compute,
                 Contents contents = Contents::training_state, Sharding sharding = {});

  const std::vector<Parameter>& parameters() const { return parameters_; }
  const Sharding& sharding() const { return sharding_; }
  size_t index_of(const std::string& name) const;

  // Each of these is one row.
  Tensor all(State state) const;
  Tensor all_gradients() const { return Tensor::dense(gradients_.get(), DType::float32, 1, full_size_); }
  // Null for float32 compute.
  Tensor compute_copy() const { return Tensor::dense(copy_.get(), DType::bfloat16, 1, full_size_); }
  // Columns of those rows. The last are in the full layout only.
  Range vectors() const { return {0, vectors_end_}; }
  Range whole_matrices() const { return {vectors_end_, whole_end_}; }
  Range cut_matrices() const { return {whole_end_, full_size_}; }
  Range columns_of(size_t parameter) const {
    return Range{0, parameters_[parameter].size()}.shifted(offsets_[parameter]);
  }

  // A parameter or a holding, within a row that has the full layout.
  Tensor part(const Tensor& all, size_t parameter) const;
  Tensor part(const Tensor& all, const Holding& holding) const {
    return part(all, holding.parameter).row_slice(holding.rows);
  }
  // What kernels read of a parameter.
  Tensor compute_weights(size_t parameter) const;

  // The rows of a whole piece of which the store keeps that state; and where it keeps some of those.
  Holding kept_part(State state, const Holding& piece) const {
    return is_compact(state) ? sharding_.part_of(piece) : piece;
  }
  Tensor state(State state, const Holding& holding) const;

 private:
  struct Shard {
    Range rows;  // of its parameter
    int64_t offset;
  };

  bool is_compact(State state) const { return state != State::weight || compute_ != DType::float32; }

  std::vector<Parameter> parameters_;
  DType compute_;
  Sharding sharding_;
  std::vector<int64_t> offsets_;
  std::vector<std::vector<Shard>> shards_;  // by parameter
  int64_t vectors_end_ = 0;
  int64_t whole_end_ = 0;
  int64_t full_size_ = 0;
  int64_t compact_size_ = 0;
  std::array<DeviceMemory, kAllStates.size()> states_;
  DeviceMemory gradients_;
  DeviceMemory copy_;
};

}  // namespace kerf
