#include "worker/runtime/executor.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "worker/observe/diagnostics.h"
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
void Executor::run(const Tensor& batch, std::span<const int32_t> host_batch, std::byte* arena,
                   const Progress& progress) {
  const int64_t full = chunks_.front().program().graph.tokens();
  const int64_t micro_batches = ceil_div(batch.rows, full);
  ensure(micro_batches <= place_.schedule.micro_batches, "a batch outgrows its schedule");
  for (const Action& action : actions_) {
    if (action.micro >= micro_batches) continue;
    const Range tokens = block(batch.rows, full, action.micro);
    const RegionBytes& offsets = buffers_.offsets.at({action.stage, action.micro});
    MicroBatch micro{tokens.size(), batch.row_slice(tokens)};
    micro.host_batch = host_batch.subspan(tokens.begin * batch.cols, micro.batch.size());
    std::ranges::transform(offsets.values, micro.regions.begin(),
                           [&](int64_t offset) { return arena + offset; });
    switch (action.kind) {
      case Action::Kind::receive:
      case Action::Kind::send: tickets_[action] = start_transfer(action, micro); break;
      case Action::Kind::finish: runtime_.transport.wait(tickets_[action.as(Action::Kind::send)]); break;
      case Action::Kind::compute:
        runtime_.transport.wait(tickets_[action.as(Action::Kind::receive)]);
        compute(action, micro, action.micro + 1 == micro_batches ? progress : Progress{});
        break;
    }
  }
}

void Executor::compute(const Action& action, const MicroBatch& micro, const Progress& progress) {
  const Tracer::Span span(runtime_.tracer, action);
  if (runtime_.diagnostics != nullptr) runtime_.diagnostics->enter(action);
  const int chunk = action.stage / place_.schedule.ranks;
  LoadedProgram& loaded = chunks_[chunk];
  const Program& program = loaded.program();
  const Range nodes =
      std::array{program.forward, program.backward, program.weights}.at(static_cast<size_t>(action.pass));
  const bool defers = place_.schedule.kind == proto::PIPELINE_SCHEDULE_ZERO_BUBBLE;
  if (!progress || action.pass != (defers ? Pass::weights : Pass::backward)) return loaded.run(nodes, micro);
  progress(chunk, nodes.begin - 1);
  for (int64_t node = nodes.begin; node < nodes.end; ++node) {
    loaded.run({node, node + 1}, micro);
    progress(chunk, node);
  }
}

Ticket Executor::start_transfer(const Action& action, const MicroBatch& micro) {
  const LoadedProgram& loaded = chunks_[action.stage / place_.schedule.ranks];
  const Ports& ports = loaded.program().ports;
  const bool forward = action.pass == Pass::forward;
  const int peer = action.peer() % place_.schedule.ranks;
  if (action.kind == Action::Kind::send) {
    return runtime_.transport.start_send(
        place_.group, peer, loaded.locate((forward ? ports.outputs : ports.input_gradients).front(), micro));
  }
  return runtime_.transport.start_receive(
      place_.group, peer, loaded.locate((forward ? ports.inputs : ports.output_gradients).front(), micro));
}

}  // namespace kerf
