#pragma once

#include <functional>
#include <map>
#include <vector>

#include "parallel/buffers.h"
#include "parallel/transfers.h"
#include "worker/runtime/loaded_program.h"

namespace kerf {

// A rank's place in its pipeline.
struct PipelinePlace {
  Group group;
  int rank = 0;
  ScheduleShape schedule;  // for the most micro-batches that it will be given
  Overlap overlap = Overlap::both;
};

// Runs a rank's stages over a batch, pass by pass, as the pipeline's schedule says. Programs that train add
// to the gradients; either kind adds to the loss total.
class Executor {
 public:
  // Called during the last pass that adds to a chunk's gradients, after each node. Later chunks come first.
  using Progress = std::function<void(int chunk, int64_t node)>;

  // With a program for each chunk.
  Executor(std::vector<Program> programs, const Runtime& runtime, const PipelinePlace& place);

  const std::vector<LoadedProgram>& chunks() const { return chunks_; }
  int64_t arena_bytes() const { return buffers_.peak_bytes; }

  // `batch` has a row a token, and the same number of them on all ranks of the replica. The arena keeps
  // nothing between calls, so executors may share one.
  void run(const Tensor& batch, std::span<const int32_t> host_batch, std::byte* arena,
           const Progress& progress = {});

 private:
  void compute(const Action& action, const MicroBatch& micro, const Progress& progress);
  Ticket start_transfer(const Action& action, const MicroBatch& micro);

  std::vector<LoadedProgram> chunks_;
  Runtime runtime_;
  PipelinePlace place_;
  ActionList actions_;
  BufferPlan buffers_;
  std::map<Action, Ticket> tickets_;  // of the sends and receives
};

}  // namespace kerf
