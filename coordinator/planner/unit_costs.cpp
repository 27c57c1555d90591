#include "coordinator/planner/unit_costs.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "model/slices.h"

namespace kerf {
namespace {

// Plays a program's passes against two clocks: the device's, and that of the tensor group's wire.
class PassTimer {
 public:
  PassTimer(const Program& program, const Speeds& speeds, Wire wire)
      : graph_(program.graph), speeds_(speeds), wire_(wire), ready_(graph_.parameters().size()) {}

  // Its seconds of computing, of that in matmuls, and in all.
  std::tuple<double, double, double> time(Range pass) {
    computing_ = matmuls_ = now_ = wire_free_ = 0;
    if (!pass.empty()) std::ranges::fill(ready_, 0);
    for (int64_t index = pass.begin; index < pass.end; ++index) {
      const Node& node = graph_.nodes()[index];
      const Cost cost = cost_of(node, graph_);
      std::visit(Overloaded{[&](const Kernel& kernel) { run(node, kind_of(kernel), cost); },
                            [&](const Wait& wait) {
                              now_ = std::max(now_, finishes_[wait.out]);
                              finishes_.erase(wait.out);
                            },
                            [&](const auto& start) {
                              exchange(start.out, wire_.seconds_for(cost.traffic,
                                                                    is_one_of<StartAllReduce>(node) ? 2 : 1));
                            }},
                 node);
    }
    return {computing_, matmuls_, now_};
  }

  // When the latest pass was done with a parameter's gradient.
  double ready(size_t parameter) const { return ready_[parameter]; }

 private:
  void run(const Node& node, KernelKind kind, const Cost& cost) {
    const double seconds = speeds_.seconds_for(kind, cost);
    if (kind != KernelKind::elementwise) {
      matmuls_ += seconds;
      if (!finishes_.empty()) now_ += wire_.matmul_stretch * seconds;
    }
    computing_ += seconds;
    now_ += seconds;
    for (const Operand& operand : operands_of(node)) {
      const Value& value = graph_.values()[graph_.root(operand.id)];
      if (value.storage == Storage::gradient) ready_[value.source] = now_;
    }
  }

  void exchange(ValueId out, double seconds) {
    finishes_[out] = wire_free_ = std::max(wire_free_, now_) + seconds;
    // Only matmuls hide these, so where they are stretched, that is the whole price.
    if (wire_.matmul_stretch == 0) now_ += wire_.busy_share * seconds;
  }

  const Graph& graph_;
  const Speeds& speeds_;
  Wire wire_;
  double computing_ = 0;
  double matmuls_ = 0;
  double now_ = 0;
  double wire_free_ = 0;
  std::map<ValueId, double> finishes_;  // of the exchanges under way
  std::vector<double> ready_;
};

UnitCost cost_of_unit(const Program& program, const Speeds& speeds, Wire wire,
                      const std::set<std::string>& left_out) {
  UnitCost unit;
  PassTimer timer(program, speeds, wire);
  std::tie(unit.computing.forward, unit.matmuls.forward, unit.time.forward) = timer.time(program.forward);
  std::tie(unit.computing.backward, unit.matmuls.backward, unit.time.backward) = timer.time(program.backward);
  std::tie(unit.computing.weights, unit.matmuls.weights, unit.time.weights) = timer.time(program.weights);
  for (size_t index = 0; index < program.graph.parameters().size(); ++index) {
    const Parameter& parameter = program.graph.parameters()[index];
    if (left_out.contains(parameter.name)) continue;
    unit.parameters += parameter.size();
    unit.gradients.push_back({timer.ready(index), parameter.size()});
    if (parameter.placement == Placement::shared)
      unit.shared_sum_seconds +=
          wire.seconds_for(static_cast<double>(parameter.size() * size_of(DType::float32)), 2);
  }
  std::ranges::stable_sort(unit.gradients, {}, &UnitCost::Gradient::ready);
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

TensorRank largest_slice(const ModelSpec& model, int degree) {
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

UnitCosts::UnitCosts(const proto::Config& config, const ModelSpec& model, bool trains,
                     std::span<const int64_t> first_like, const Network& network) {
  const int degree = config.parallel().tensor();
  const Wire wire = network.tensor_wire(degree);
  StageOptions options = training_options(config, {}, largest_slice(model, degree));
  options.training = trains;
  std::set<std::string> embedding_names;
  for (int64_t unit = 0; unit < std::ssize(first_like); ++unit) {
    kind_of_unit_.push_back(first_like[unit] == unit ? kinds_.size() : kind_of_unit_[first_like[unit]]);
    if (first_like[unit] != unit) continue;
    options.units = {unit, unit + 1};
    const Program program = compile_stage(model, options);
    kinds_.push_back(cost_of_unit(program, network.speeds(), wire, embedding_names));
    for (const Parameter& parameter : program.graph.parameters()) {
      if (unit == 0) {
        embedding_names.insert(parameter.name);
      } else if (embedding_names.contains(parameter.name)) {
        tied_elements_ += parameter.size();
      }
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
    total.parameters += unit.parameters;
    total.shared_sum_seconds += unit.shared_sum_seconds;
    total.saved_bytes += unit.saved_bytes;
    total.deferred_bytes += unit.deferred_bytes;
    total.scratch_bytes = std::max(total.scratch_bytes, unit.scratch_bytes);
  }
  return total;
}

}  // namespace kerf
