#include "worker/runtime/loaded_program.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "worker/backend/floats.h"
#include "worker/observe/diagnostics.h"
#include "worker/observe/tracer.h"

namespace kerf {

MicroBatch MicroBatch::alone(const Tensor& batch, const MemoryPlan& memory, std::byte* arena) {
  MicroBatch micro{batch.rows, batch};
  for (const Region region : kRegions)
    micro.regions.at(static_cast<size_t>(region)) = std::exchange(arena, arena + memory.bytes(region));
  return micro;
}

LoadedProgram::LoadedProgram(Program program, const Runtime& runtime)
    : program_(std::move(program)),
      runtime_(runtime),
      frame_(program_.graph.values().size(), program_.graph.is_exact()) {
  const Graph& graph = program_.graph;
  for (const Parameter& parameter : graph.parameters()) {
    const size_t index = parameters_.emplace_back(runtime.store.layout().index_of(parameter.name));
    ensure(runtime.store.parameters()[index].update() == parameter.update(),
           "a program and its store disagree on how {} is updated", parameter.name);
  }
  for (ValueId id = 0; id < std::ssize(graph.values()); ++id) {
    const Value& value = graph.values()[id];
    if (value.storage == Storage::constant || value.storage == Storage::cache)
      own_memory_[id] = runtime.device.allocate(value.bytes());
  }
  for (const Constant& constant : graph.constants()) {
    std::vector<float> table(graph[constant.id].size());
    constant.fill(table);
    upload_floats(runtime.device, table, locate(constant.id, {}));
  }
  for (const Node& node : graph.nodes()) {
    Needs& needs = needs_.emplace_back();
    if (!runs_without_tokens(node)) needs.tokens = tokens_of(node, graph);
    needs.counts_slots = graph.values()[operands_of(node).front().id].per_slot;
    for (const Operand& operand : operands_of(node)) {
      needs.operands.push_back(operand.id);
      if (!std::holds_alternative<Kernel>(node) &&
          graph.values()[graph.root(operand.id)].storage == Storage::gradient_bucket)
        needs.needs_last = true;
    }
  }
  for (const Task& task : program_.tasks) {
    if (task.chunk == std::ssize(exchanges_)) exchanges_.emplace_back(graph.values().size());
  }
  runtime.device.prepare(graph);
}

Tensor LoadedProgram::locate(ValueId id, const MicroBatch& micro, int64_t node) const {
  const Value& value = program_.graph.values()[id];
  const Range rows =
      value.per_token ? intersect(value.rows, {0, value.per_slot ? micro.slots : micro.tokens}) : value.rows;
  const ParameterStore& store = runtime_.store;
  switch (value.storage) {
    case Storage::activation: {
      const Location& location = program_.memory.at(id, node);
      std::byte* start = micro.regions.at(static_cast<size_t>(location.region)) + location.offset;
      return {start, value.dtype, rows.size(), value.cols, value.stride()};
    }
    case Storage::view: {
      if (rows.empty()) return {nullptr, value.dtype, 0, value.cols, value.cols};
      const int64_t parent_begin = program_.graph.values()[value.source].rows.begin;
      Tensor view = locate(value.source, micro, node)
                        .row_slice(rows.shifted(-parent_begin))
                        .col_slice(Range{0, value.cols}.shifted(value.first_column));
      view.dtype = value.dtype;  // the batch has columns of floats
      return view;
    }
    case Storage::weight: return store.compute_weights(parameters_[value.source]);
    case Storage::gradient: return store.part(store.gradient_sums(), parameters_[value.source]);
    case Storage::weight_bucket: return store.compute_weights(store.layout().buckets()[value.source]);
    case Storage::gradient_bucket:
      return store.part(store.gradient_sums(), store.layout().buckets()[value.source]);
    case Storage::constant:
    case Storage::cache: return Tensor::dense(own_memory_.at(id).get(), value.dtype, rows.size(), value.cols);
    case Storage::batch: return micro.batch;
    case Storage::expert_loads: return runtime_.expert_loads;
    case Storage::loss_total: return runtime_.loss_total;
  }
  throw Error("internal error: {} has no storage", value.name);
}

void LoadedProgram::bind(ValueId id, const MicroBatch& micro, const Task& task) {
  Tensor tensor = locate(id, micro, task.node);
  if (const Value& value = program_.graph.values()[id]; value.per_token && task.tokens != kEveryToken) {
    const Range rows = intersect(task.tokens.shifted(-value.rows.begin), {0, tensor.rows});
    tensor = tensor.row_slice(rows.empty() ? Range{} : rows);
  }
  frame_.bind(id, tensor);
}

// A short micro-batch, or a chunk, has only parts of some peers' shares.
std::span<const int64_t> LoadedProgram::cuts_of(ValueId whole, const Peers& peers, const Task& task) {
  const int64_t rows = program_.graph.values()[whole].rows.size();
  cuts_.assign(1, 0);
  for (int peer = 0; peer < peers.size; ++peer)
    cuts_.push_back(
        std::clamp<int64_t>(share(rows, peers.size, peer).end - task.tokens.begin, 0, frame_[whole].rows));
  return cuts_;
}

void LoadedProgram::run(const Task& task) {
  Transport& transport = runtime_.transport;
  const Groups& groups = runtime_.groups;
  std::vector<Ticket>& tickets = exchanges_[task.chunk];
  const Overloaded run_node{
      [&](const Kernel& kernel) {
        if (runtime_.diagnostics != nullptr)
          runtime_.diagnostics->look_before(kernel, frame_, program_.graph);
        const Tracer::Span span(runtime_.tracer, kernel);
        runtime_.device.run(kernel, frame_);
      },
      [&](const StartAllReduce& op) {
        tickets[op.out] = transport.start_all_reduce(groups.of(op.peers), frame_[op.in], frame_[op.out]);
      },
      [&](const StartReduceScatter& op) {
        tickets[op.out] = transport.start_reduce_scatter(groups.of(op.peers), frame_[op.in], frame_[op.out],
                                                         cuts_of(op.in, op.peers, task));
      },
      [&](const StartAllGather& op) {
        tickets[op.out] = transport.start_all_gather(groups.of(op.peers), frame_[op.in], frame_[op.out],
                                                     cuts_of(op.out, op.peers, task));
      },
      [&](const StartAllToAll& op) {
        tickets[op.out] = transport.start_all_to_all(
            groups.of(op.peers),
            {op.combines, frame_[op.combines ? op.out : op.in], frame_[op.combines ? op.in : op.out],
             frame_[op.choices], op.experts, frame_[op.staging]});
      },
      [&](const Wait& op) { transport.wait(std::exchange(tickets[op.out], Ticket::none)); }};
  std::visit(run_node, program_.graph.nodes()[task.node]);
  transport.poll();
}

void LoadedProgram::run(Range nodes, const MicroBatch& micro) {
  frame_.bind_host_batch(micro.host_batch);
  frame_.bind_targets(micro.targets);
  for (const Task& task : program_.tasks_of(nodes)) {
    const Needs& needs = needs_[task.node];
    const Range present = intersect(task.tokens, {0, needs.counts_slots ? micro.slots : micro.tokens});
    if ((needs.tokens && intersect(*needs.tokens, present).empty()) || (needs.needs_last && !micro.is_last))
      continue;
    for (const ValueId id : needs.operands) bind(id, micro, task);
    run(task);
  }
}

}  // namespace kerf
