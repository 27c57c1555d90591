#include "coordinator/planner/estimator.h"

#include "checkpoint/tensor_index.h"
#include "coordinator/planner/rank_memory.h"

namespace kerf {

namespace {

// FSDP has the weights or the gradient of a unit's largest matrix whole, and a unit has few matrices.
double least_gathered_bytes(const UnitCost& unit) {
  return static_cast<double>(unit.state.weights + unit.state.gradients) / 8;
}

}  // namespace

Estimator::Estimator(proto::Config config, const ModelSpec& model, const proto::Cluster& cluster,
                     Purpose purpose)
    : config_(std::move(config)),
      model_(model),
      purpose_(purpose),
      ranks_(cluster.ranks_size()),
      most_threads_(std::ranges::max(threads_of(config_, cluster))),
      tensors_(std::ssize(logical_tensors(model))),
      network_(cluster, speeds_of(config_, cluster)),
      memories_(cluster, is_on_gpus(config_)),
      first_like_(first_like_units(model)) {}

const StepCosts& Estimator::step_costs_of(const Layout& layout, const Wiring& wiring) {
  const Mesh& mesh = layout.mesh;
  const auto [ownerships, is_new] =
      ownerships_.try_emplace({mesh.tensor, mesh.pipeline > 1, mesh.copies(), mesh.weight_shards, mesh.expert,
                               layout.sequence, layout.shard_optimizer});
  if (is_new) ownerships->second = find_unit_ownerships(model_, layout, first_like_, config_);
  const std::tuple key{mesh,
                       layout.tensor_chunks,
                       layout.micro_batch,
                       layout.sequence,
                       layout.recompute,
                       layout.defers_weights(),
                       layout.shard_optimizer};
  return step_costs_
      .try_emplace(key, config_, layout, model_, purpose_ == Purpose::train, first_like_, ownerships->second,
                   network_, wiring)
      .first->second;
}

const UnitCosts& Estimator::units_of(const Layout& layout) {
  const std::tuple key{layout.mesh.tensor, layout.mesh.context, layout.mesh.expert, layout.tensor_chunks,
                       layout.micro_batch, layout.sequence,     layout.recompute,   layout.defers_weights()};
  return units_.try_emplace(key, config_, layout, model_, purpose_ == Purpose::train, first_like_, network_)
      .first->second;
}

Trial Estimator::trial_of(const Layout& layout) {
  const Mesh& mesh = layout.mesh;
  const auto [wiring, is_new] = wirings_.try_emplace(mesh);
  if (is_new) wiring->second = {network_.wiring_of(mesh), memories_.rooms_of(mesh)};
  const ScheduleShape shape = ScheduleShape::of(config_, layout, purpose_ == Purpose::train);
  const Range last =
      block(ceil_div(config_.train().batch(), mesh.data), layout.micro_batch, shape.micro_batches - 1);
  return {layout,
          shape,
          static_cast<double>(last.size()) / layout.micro_batch,
          config_.parallel().overlap(),
          units_of(layout),
          wiring->second.first,
          wiring->second.second,
          speeds(),
          [this, layout, &wired = wiring->second.first]() -> const StepCosts& {
            return step_costs_of(layout, wired);
          }};
}

Arrangement Estimator::arrange(const Layout& layout, Cuts cuts) const {
  std::vector ranks = plan_rank_memory(config_, layout, model_, first_like_, purpose_ == Purpose::train, cuts,
                                       network_, most_threads_);
  return {layout, std::move(cuts), std::move(ranks)};
}

int64_t Estimator::commit_bytes(const Layout& layout) const {
  if (purpose_ != Purpose::train || is_on_gpus(config_)) return 0;
  constexpr int64_t kBucketsALayer = 4;
  constexpr int64_t kBytesASlice = 2400;  // as measured, in the HDF5 index
  const int64_t cuts = (kBucketsALayer * model_.layers() + 2) * (layout.optimizer_shards() - 1);
  const int64_t slices = layout.mesh.tensor * (tensors_ + cuts);
  return kBytesASlice * std::min(kMostIndexedSlices, slices * std::ssize(kAllStates));
}

MemoryLoad Estimator::load_of(const Arrangement& arrangement, Room room) {
  std::vector<int64_t> needs(arrangement.ranks.size());
  std::ranges::transform(arrangement.ranks, needs.begin(), &proto::PipelineRank::total_bytes);
  return memories_.fullest(arrangement.layout.mesh, needs, room, commit_bytes(arrangement.layout));
}

double Estimator::least_bytes_alone(const Layout& layout, const UnitCost& units) const {
  return static_cast<double>(least_state_bytes(units, layout, purpose_ == Purpose::train) +
                             units.saved_bytes + units.scratch_bytes);
}

double Estimator::least_share(const Layout& layout, Room room) {
  const double mean = least_bytes_alone(layout, units_of(layout).total()) / layout.mesh.pipeline;
  return (mean + static_cast<double>(process_bytes(config_))) /
         memories_.bytes_a_rank(layout.mesh.size(), room);
}

bool Estimator::could_hold_state(int ranks) {
  return static_cast<double>(units_of({}).total().state.total()) <=
         ranks * memories_.bytes_a_rank(ranks, Room::all);
}

double Estimator::least_share_of_a_rank(const Trial& trial, Room room) const {
  return least_fullest_bytes(trial) / static_cast<double>(memories_.largest(room));
}

double Estimator::least_share_of_a_unit(const Layout& layout) {
  const UnitCosts& units = units_of(layout);
  double most = 0;
  for (int64_t unit = 0; unit < units.size(); ++unit)
    most = std::max(most, least_bytes_alone(layout, units[unit]) +
                              (layout.shards_weights() ? least_gathered_bytes(units[unit]) : 0));
  return (most + static_cast<double>(process_bytes(config_))) /
         static_cast<double>(memories_.largest(Room::all));
}

double Estimator::least_share(const Trial& trial, const Cuts& cuts, Room room) {
  std::vector<int64_t> needs = least_rank_bytes(trial, cuts);
  for (int64_t& bytes : needs) bytes += process_bytes(config_);
  return memories_.fullest(trial.layout.mesh, needs, room, commit_bytes(trial.layout)).share_of(room);
}

}  // namespace kerf
