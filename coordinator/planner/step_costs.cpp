#include "coordinator/planner/step_costs.h"

#include "coordinator/planner/muon_costs.h"
#include "coordinator/planner/pass_timer.h"
#include "coordinator/planner/unit_costs.h"

namespace kerf {
namespace {

bool is_shard_axis(Axis axis) {
  return axis == Axis::shard || axis == Axis::expert_shard;
}

ShardingCost cost_of_sharding(const Program& program, Range pass, const Speeds& speeds,
                              const Wiring& wiring) {
  const Graph& graph = program.graph;
  ShardingCost cost;
  for (const Node& node : std::span(graph.nodes()).subspan(pass.begin, pass.size())) {
    if (is_one_of<Add, AddExactly>(node) && !tokens_of(node, graph))
      cost.kernels += speeds.seconds_for(KernelKind::elementwise, cost_of(node, graph));
    const Axis axis = peers_of(node).value_or(Peers{}).axis;
    if (!is_shard_axis(axis)) continue;
    const double seconds = collective_seconds(node, graph, wiring.along(axis));
    cost.wire += seconds;
    if (is_one_of<StartReduceScatter>(node)) {
      cost.last_reduce_scatter = seconds;
    } else if (cost.first_all_gather == 0) {
      cost.first_all_gather = seconds;
    }
  }
  return cost;
}

StepCost cost_of_step(const Program& program, const StateLayout& layout, const Network& network,
                      const LayerWires& wires, const Wiring& wiring) {
  const Graph& graph = program.graph;
  std::vector<double> starts;  // by node
  StepCost cost;
  for (size_t index = 0; const Range pass : {program.forward, program.backward, program.weights}) {
    const TimedPass timed = time_pass(program, pass, network.speeds(), wires);
    if (layout.shards_weights())
      cost.sharding.at(index++) = cost_of_sharding(program, pass, network.speeds(), wiring);
    starts.insert(starts.end(), timed.starts.begin(), timed.starts.end());
  }
  starts.resize(graph.nodes().size());

  std::map<ValueId, double> first_waits;
  for (size_t index = 0; index < graph.nodes().size(); ++index) {
    const Node& node = graph.nodes()[index];
    if (const auto* wait = std::get_if<Wait>(&node)) first_waits.try_emplace(wait->out, starts[index]);
    const std::optional<Peers> peers = peers_of(node);
    if (!peers || is_shard_axis(peers->axis)) continue;
    const ValueId root = graph.root(operands_of(node).front().id);
    if (graph.values()[root].storage == Storage::activation) continue;
    const Wire wire =
        peers->axis == Axis::tensor ? network.tensor_wire(peers->size) : wiring.along(peers->axis);
    const double seconds = collective_seconds(node, graph, wire);
    if (is_one_of<StartAllGather>(node)) {
      cost.all_gathers.push_back({first_waits[root], seconds});
    } else if (peers->axis == Axis::pipeline) {
      cost.between_stages += seconds;
    } else if (layout.buckets()[graph.values()[root].source].holds_vectors) {
      cost.closing_latency += wire.seconds_for(0, 2);
      cost.closing_seconds += seconds - wire.seconds_for(0, 2);
    } else if (peers->axis == Axis::tensor) {
      cost.closing_seconds += seconds;
    } else {
      cost.reductions.push_back({starts[index], seconds});
    }
  }
  return cost;
}

}  // namespace

UnitOwnerships find_unit_ownerships(const ModelSpec& model, const Layout& layout,
                                    std::span<const int64_t> first_like, const proto::Config& config) {
  const int tensor_rank = busiest_tensor_rank(model, layout.mesh.tensor).index;
  const int64_t head = std::ssize(first_like) - 1;
  UnitOwnerships ownerships;
  for (int64_t unit = 0; unit <= head; ++unit) {
    if (first_like[unit] != unit) continue;
    if (unit == head && layout.mesh.pipeline == 1) {
      ownerships.emplace(unit, ownerships.at(0));
      continue;
    }
    Partition partition{layout.mesh,       {{unit, unit + 1}},    layout.sequence, layout.optimizer_shards(),
                        uses_muon(config), config.train().exact()};
    partition.mesh.pipeline = 1;
    if (unit == 0 || unit == head) {
      partition.mesh.pipeline = std::min(2, layout.mesh.pipeline);
      partition.stages = {{0, 1}, {head, head + 1}};
    }
    const Coordinate at{.stage = unit == 0 ? 0 : partition.mesh.pipeline - 1, .tensor_rank = tensor_rank};
    ownerships.emplace(unit, find_ownership(model, partition, partition.mesh.rank_of(at)));
  }
  return ownerships;
}

StepCosts::StepCosts(const proto::Config& config, const Layout& layout, const ModelSpec& model, bool trains,
                     std::span<const int64_t> first_like, const UnitOwnerships& ownerships,
                     const Network& network, const Wiring& wiring)
    : first_like_(first_like) {
  StageOptions options = training_options(config, layout, {}, busiest_tensor_rank(model, layout.mesh.tensor));
  options.training = trains;
  const LayerWires wires = network.layer_wires(layout.mesh);
  for (const auto& [unit, ownership] : ownerships) {
    options.units = {unit, unit + 1};
    options.ownership = &ownership;
    StepCost& cost = kinds_[unit] =
        cost_of_step(compile_stage(model, options), ownership.layout, network, wires, wiring);
    cost.update_bytes = static_cast<double>(
        ownership.layout.bytes(options.units, options.compute, true, config.train().exact()).update);
    add_muon_costs(ownership.layout, config, layout, network, wiring, cost);
  }
}

}  // namespace kerf
