#pragma once

#include <array>
#include <map>
#include <vector>

#include "model/graph/program.h"
#include "parallel/transport.h"
#include "worker/backend/device.h"
#include "worker/runtime/groups.h"
#include "worker/state/parameter_store.h"

namespace kerf {

class Diagnostics;
class Tracer;

// What a rank's programs run on.
struct Runtime {
  Device& device;
  Transport& transport;
  Groups groups;
  const ParameterStore& store;
  Tensor loss_total;
  // Null unless the job asks for them.
  Tracer* tracer = nullptr;
  Diagnostics* diagnostics = nullptr;
  Tensor expert_loads;  // only for training a model with experts
};

// One micro-batch: its tokens, and where each Region starts for it.
struct MicroBatch {
  int64_t tokens = 0;
  Tensor batch;  // [tokens, BatchColumns::kCount]
  std::array<std::byte*, kRegions.size()> regions{};
  std::span<const int32_t> host_batch;  // the same rows; needed only if documents are masked
  bool is_last = true;                  // of its step: only then are gradients reduced over the replicas
  int64_t slots = 0;    // that a head which skips non-targets takes: all the targets, and a few more
  int64_t targets = 1;  // that the loss is a mean of, on all ranks together

  // One that has an arena of memory.all_bytes() to itself.
  static MicroBatch alone(const Tensor& batch, const MemoryPlan& memory, std::byte* arena);
};

// A program whose constants are on the device, and whose passes can be run on any micro-batch.
class LoadedProgram {
 public:
  LoadedProgram(Program program, const Runtime& runtime);

  const Program& program() const { return program_; }

  // Where the value is at a node; by default, before anything is recomputed.
  Tensor locate(ValueId id, const MicroBatch& micro, int64_t node = 0) const;
  void run(Range nodes, const MicroBatch& micro);

 private:
  // What is worked out once for each node.
  struct Needs {
    std::vector<ValueId> operands;
    std::optional<Range> tokens;  // it has nothing to do without any of those
    bool counts_slots = false;    // as its tokens
    bool needs_last = false;
  };

  // Where each peer's rows of a value start, and where the last ends.
  std::span<const int64_t> cuts_of(ValueId whole, const Peers& peers, const Task& task);
  void bind(ValueId id, const MicroBatch& micro, const Task& task);
  void run(const Task& task);

  Program program_;
  Runtime runtime_;
  std::vector<size_t> parameters_;              // their indices in the store
  std::map<ValueId, DeviceMemory> own_memory_;  // of constants and caches
  std::vector<Needs> needs_;
  std::vector<int64_t> cuts_;
  Frame frame_;
  std::vector<std::vector<Ticket>> exchanges_;  // by chunk, then by their results
};

}  // namespace kerf
