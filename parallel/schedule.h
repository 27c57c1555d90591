#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <vector>

#include "parallel/layout.h"

namespace kerf {

// Where a schedule has `weights` passes, `backward` makes only the gradients that other stages wait for.
enum class Pass : uint8_t { forward, backward, weights };

// One entry of a pipeline rank's list. A pass receives its input from the stage before it in its own
// direction, computes, and sends its output on. `finish` waits for that send, whose memory is then free.
struct Action {
  enum class Kind : uint8_t { receive, compute, send, finish };

  Kind kind = Kind::compute;
  Pass pass = Pass::forward;
  int stage = 0;
  int micro = 0;

  int direction() const { return pass == Pass::forward ? 1 : -1; }
  // The stage at the other end of a transfer.
  int peer() const { return kind == Kind::send ? stage + direction() : stage - direction(); }
  Action as(Kind other) const { return {other, pass, stage, micro}; }
  auto operator<=>(const Action&) const = default;
};

using ActionList = std::vector<Action>;

// Stages are dealt to the ranks in turn, so a rank's chunk c is the stage c * ranks + rank.
struct Schedule {
  int stages = 1;
  std::vector<ActionList> ranks;

  int rank_of(int stage) const { return stage % static_cast<int>(ranks.size()); }
  bool has_stage(int stage) const { return 0 <= stage && stage < stages; }
};

struct ScheduleShape {
  proto::PipelineSchedule kind = proto::PIPELINE_SCHEDULE_1F1B;
  int ranks = 1;
  int micro_batches = 1;
  int chunks = 1;        // more only when interleaved
  int max_deferred = 1;  // zero-bubble: the micro-batches whose weight gradients a rank may owe at once
  bool trains = true;    // otherwise there are only forward passes

  // All replicas take the shape of the one with the most micro-batches: a schedule
  // made for fewer may hold more of them at once, and so outgrow the plan.
  static ScheduleShape of(const proto::Config& config, const Layout& layout, bool trains);
};

// Lists the computing alone; add_transfers completes it.
Schedule make_schedule(const ScheduleShape& shape);

// What a rank has begun by the time that it first frees a micro-batch's memory.
struct InFlight {
  std::vector<int> by_chunk;  // forward passes
  int owing_weights = 0;      // backward passes whose weight gradients are put off
};
InFlight count_in_flight(const ScheduleShape& shape, int rank);

// F2 is the forward pass of micro-batch 2, B2 its backward pass and W2 its weight gradients; >F2 receives its
// input, F2> sends its output, and F2. finishes that. A schedule's text marks a rank's later chunks with a
// prime each.
std::string to_string(const Action& action, int chunk = 0);
std::string to_string(const Schedule& schedule);

}  // namespace kerf
