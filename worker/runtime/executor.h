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
  int rank = 0;
  ScheduleShape schedule;  // for the most micro-batches that it will be given
  Overlap overlap = Overlap::both;
};

// Runs a rank's stages over a batch, pass by pass, as the pipeline's schedule says. Programs that train add
// to the gradients; either kind adds to the loss total.
class Executor {
 public:
  // With a program for each chunk.
  Executor(std::vector<Program> programs, const Runtime& runtime, const PipelinePlace& place);

  int64_t arena_bytes() const { return buffers_.peak_bytes; }

  // `batch` has a row a token, and the same number of them on all ranks of the replica. The arena keeps
  // nothing between calls, so executors may share one. Micro-batches past the batch's end are empty, and
  // only take part in FSDP's collectives, and serve other ranks' tokens with their experts.
  void run(const Tensor& batch, std::span<const int32_t> host_batch, int64_t micro_batches, int64_t targets,
           std::byte* arena);

  // The passes that a step takes once. After `run`, the first completes the gradients. After the update, the
  // second starts the sharded weights on their way; the next `run` waits for each as it comes to it, and the
  // third for all.
  void reduce_gradients();
  void start_all_gathers();
  void wait_for_all_gathers();

 private:
  void compute(const Action& action, const MicroBatch& micro);
  Ticket start_transfer(const Action& action, const MicroBatch& micro);

  std::vector<LoadedProgram> chunks_;
  Runtime runtime_;
  PipelinePlace place_;
  ActionList actions_;
  BufferPlan buffers_;
  std::map<Action, Ticket> tickets_;  // of the sends and receives
};

}  // namespace kerf
