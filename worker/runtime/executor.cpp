#include "worker/runtime/executor.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "core/error.h"
#include "worker/input/batch.h"
#include "worker/observe/tracer.h"

namespace kerf {

Executor::Executor(std::vector<Program> programs, const Runtime& runtime, const PipelinePlace& place)
    : runtime_(runtime),
      place_(place),
      actions_(with_overlap(add_transfers(make_schedule(place.schedule)).ranks[place.rank], place.overlap)) {
  std::vector<RegionBytes> sizes;
  for (Program& program : programs) {
    sizes.push_back(program.memory.region_bytes);
    chunks_.emplace_back(std::move(program), runtime);
  }
  buffers_ = plan_buffers(actions_, place.schedule.ranks, sizes);
}

// A smaller batch leaves out the last micro-batches' actions, on every rank alike.
void Executor::run(const Tensor& batch, std::span<const int32_t> host_batch, int64_t micro_batches,
                   int64_t targets, std::byte* arena) {
  const int64_t full = chunks_.front().program().graph.tokens();
  ensure(micro_batches <= place_.schedule.micro_batches, "a batch outgrows its schedule");
  ensure(micro_batches > 0 || !place_.schedule.trains, "a replica with no samples would start no reduction");
  for (const Action& action : actions_) {
    if (action.micro >= micro_batches) continue;
    const Range tokens = {std::min(batch.rows, action.micro * full),
                          std::min(batch.rows, (action.micro + 1) * full)};
    const RegionBytes& offsets = buffers_.offsets.at({action.stage, action.micro});
    MicroBatch micro{tokens.size(), batch.row_slice(tokens)};
    micro.host_batch = host_batch.subspan(tokens.begin * batch.cols, micro.batch.size());
    constexpr int64_t kMostHeadShapes = 32;  // since each shape of matmul is tuned, or compiled
    micro.slots =
        std::min(micro.tokens, round_up(count_targets(micro.host_batch), ceil_div(full, kMostHeadShapes)));
    micro.targets = targets;
    micro.is_last = action.micro + 1 == micro_batches;
    std::ranges::transform(offsets.values, micro.regions.begin(),
                           [&](int64_t offset) { return arena + offset; });
    switch (action.kind) {
      case Action::Kind::receive:
      case Action::Kind::send: tickets_[action] = start_transfer(action, micro); break;
      case Action::Kind::finish: runtime_.transport.wait(tickets_[action.as(Action::Kind::send)]); break;
      case Action::Kind::compute:
        runtime_.transport.wait(tickets_[action.as(Action::Kind::receive)]);
        compute(action, micro);
        break;
    }
  }
}

// In the order of their backward passes.
void Executor::reduce_gradients() {
  for (LoadedProgram& chunk : std::views::reverse(chunks_)) chunk.run(chunk.program().reduce, {});
}

void Executor::start_all_gathers() {
  for (LoadedProgram& chunk : chunks_) chunk.run(chunk.program().gather, {});
}

void Executor::wait_for_all_gathers() {
  for (LoadedProgram& chunk : chunks_) chunk.run(chunk.program().settle, {});
}

void Executor::compute(const Action& action, const MicroBatch& micro) {
  const Tracer::Span span(runtime_.tracer, action);
  LoadedProgram& loaded = chunks_[action.stage / place_.schedule.ranks];
  const Program& program = loaded.program();
  loaded.run(
      std::array{program.forward, program.backward, program.weights}.at(static_cast<size_t>(action.pass)),
      micro);
}

Ticket Executor::start_transfer(const Action& action, const MicroBatch& micro) {
  const LoadedProgram& loaded = chunks_[action.stage / place_.schedule.ranks];
  const Ports& ports = loaded.program().ports;
  const bool forward = action.pass == Pass::forward;
  const Group group = runtime_.groups.along(Axis::pipeline);
  const int peer = action.peer() % place_.schedule.ranks;
  if (action.kind == Action::Kind::send) {
    return runtime_.transport.start_send(
        group, peer, loaded.locate((forward ? ports.outputs : ports.input_gradients).front(), micro));
  }
  return runtime_.transport.start_receive(
      group, peer, loaded.locate((forward ? ports.inputs : ports.output_gradients).front(), micro));
}

}  // namespace kerf
