#include "coordinator/planner/unit_costs.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "coordinator/planner/pass_timer.h"
#include "model/slices.h"

namespace kerf {
namespace {

UnitCost cost_of_unit(const Program& program, const Speeds& speeds, const LayerWires& wires) {
  UnitCost unit;
  for (const auto& [nodes, part] : {std::pair{program.forward, &StageTime::forward},
                                    {program.backward, &StageTime::backward},
                                    {program.weights, &StageTime::weights}}) {
    const TimedPass pass = time_pass(program, nodes, speeds, wires);
    unit.computing.*part = pass.computing;
    unit.matmuls.*part = pass.matmuls;
    unit.time.*part = pass.seconds;
  }
  unit.saved_bytes = program.memory.bytes(Region::saved);
  // Inside a stage, the output's gradient is not kept.
  for (const ValueId port : program.ports.output_gradients)
    unit.saved_bytes -= round_up(program.graph[port].bytes(), kAlignment);
  if (!program.graph.training()) unit.saved_bytes = 0;
  unit.deferred_bytes = program.memory.bytes(Region::deferred);
  unit.scratch_bytes = program.memory.bytes(Region::scratch);
  return unit;
}

}  // namespace

std::vector<int64_t> first_like_units(const ModelSpec& model) {
  std::vector<int64_t> first{0};
  std::map<std::string, int64_t> seen;
  for (int64_t layer = 0; layer < model.layers(); ++layer)
    first.push_back(seen.try_emplace(layer_of(model, layer).SerializeAsString(), layer + 1).first->second);
  first.push_back(std::ssize(first));
  return first;
}

TensorRank busiest_tensor_rank(const ModelSpec& model, int degree) {
  const auto heads_of = [&](int index) {
    const Slices slices = slices_of(model, {index, degree});
    return slices.heads.size() + (model.latent() ? 0 : slices.kv_heads.size());
  };
  int largest = 0;
  for (int index = 1; index < degree; ++index) {
    if (heads_of(index) > heads_of(largest)) largest = index;
  }
  return {largest, degree};
}

UnitCosts::UnitCosts(const proto::Config& config, const Layout& layout, const ModelSpec& model, bool trains,
                     std::span<const int64_t> first_like, const Network& network) {
  const int degree = layout.mesh.tensor;
  const LayerWires wires = network.layer_wires(layout.mesh);
  StageOptions options = training_options(config, layout, {}, busiest_tensor_rank(model, degree));
  options.training = trains;
  std::set<std::string> embedding_names;
  for (int64_t unit = 0; unit < std::ssize(first_like); ++unit) {
    kind_of_unit_.push_back(first_like[unit] == unit ? kinds_.size() : kind_of_unit_[first_like[unit]]);
    if (first_like[unit] != unit) continue;
    options.units = {unit, unit + 1};
    const Program program = compile_stage(model, options);
    kinds_.push_back(cost_of_unit(program, network.speeds(), wires));
    for (const Parameter& parameter : program.graph.parameters()) {
      if (unit == 0) embedding_names.insert(parameter.name);
      const int64_t size = parameter.size();
      const StateBytes state = StateBytes::of(trains ? parameter.update() : UpdateRule::frozen,
                                              options.compute, size, size, config.train().exact());
      (unit > 0 && embedding_names.contains(parameter.name) ? tied_ : kinds_.back()).state += state;
      if (parameter.is_spread) kinds_.back().spread_state += state;
    }
    if (unit == 0) stream_bytes_ = program.graph[program.ports.outputs.front()].bytes();
  }
  total_ = sum({0, size()});
}

UnitCost UnitCosts::sum(Range units) const {
  UnitCost total;
  for (int64_t index = units.begin; index < units.end; ++index) {
    const UnitCost& unit = (*this)[index];
    total.computing += unit.computing;
    total.time += unit.time;
    total.matmuls += unit.matmuls;
    total.state += unit.state;
    total.spread_state += unit.spread_state;
    total.saved_bytes += unit.saved_bytes;
    total.deferred_bytes += unit.deferred_bytes;
    total.scratch_bytes = std::max(total.scratch_bytes, unit.scratch_bytes);
  }
  return total;
}

}  // namespace kerf
