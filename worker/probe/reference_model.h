#pragma once

#include "worker/runtime/loaded_program.h"

namespace kerf {

// A Llama with one layer, and the micro-batch that it trains on.
struct ReferenceShape {
  int width = 0;
  int vocab = 0;
  int seq_len = 0;
  int sequences = 0;
  int document = 0;  // the mean length of one, if they are masked
};

Program compile_reference(const ReferenceShape& shape, DType compute);
// What a ReferenceModel allocates for it.
int64_t reference_bytes(const Program& program);

// Such a model on a device, with random weights, and tokens whose frequencies follow Zipf's law.
class ReferenceModel {
 public:
  ReferenceModel(Device& device, const ReferenceShape& shape, DType compute);
  // Any whole model for training, whose tokens are as the shape says.
  ReferenceModel(Device& device, const ReferenceShape& shape, Program program);

  const Program& program() const { return program_.program(); }
  int64_t update_bytes() const;

  // Marks the clock after each node.
  void run_passes(DeviceClock& clock);
  // The gradient's norm and AdamW.
  void update();
  void wait_for_device() const;

 private:
  void apply_adamw(double lr);

  Device& device_;
  std::unique_ptr<Transport> transport_;
  ParameterStore store_;
  DeviceMemory totals_memory_;
  Tensor totals_;  // the loss, and the gradient's squares
  LoadedProgram program_;
  std::vector<int32_t> rows_;
  DeviceMemory tokens_;
  DeviceMemory arena_;
  MicroBatch micro_;
};

}  // namespace kerf
