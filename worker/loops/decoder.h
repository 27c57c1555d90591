#pragma once

#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "model/stage.h"
#include "worker/input/batch.h"
#include "worker/runtime/loaded_program.h"

namespace kerf {

// A whole model on one device, which reads a sequence a few tokens at a time and keeps its keys and values.
class Decoder {
 public:
  // It has room for `positions` tokens, and takes up to `most_at_once` in a pass. The caller loads the
  // weights.
  Decoder(const ModelSpec& model, Device& device, DType compute, int64_t positions,
          int64_t most_at_once = 256);

  const ParameterStore& store() const { return store_; }
  int64_t cache_bytes() const { return loaded_.back().program().graph.cache_bytes(); }

  // Goes on with at least one more token. Returns the logits for the token after them, valid until the next
  // call.
  std::span<const float> read(std::span<const int32_t> ids);
  // The next token is a new sequence's first.
  void restart() { sequence_.clear(); }

 private:
  Decoder(std::vector<Program> programs, Device& device, std::vector<int64_t> rooms, double logit_cap);

  // The first that has room for so many tokens.
  LoadedProgram& program_for(int64_t tokens);
  MicroBatch run(LoadedProgram& loaded, std::span<const int32_t> ids, int64_t first_position);

  Device& device_;
  // The positions of each program. There are several since longrope turns a longer sequence by other angles.
  std::vector<int64_t> rooms_;
  float logit_cap_;
  std::unique_ptr<Transport> transport_;  // to no other rank
  ParameterStore store_;
  Batch batch_;
  DeviceMemory arena_;
  std::deque<LoadedProgram> loaded_;
  std::vector<float> logits_;
  std::vector<int32_t> sequence_;  // so far
};

}  // namespace kerf
