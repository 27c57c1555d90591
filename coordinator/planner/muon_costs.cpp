#include "coordinator/planner/muon_costs.h"

#include <algorithm>
#include <map>

#include "model/graph/newton_schulz.h"
#include "model/state/muon_rounds.h"

namespace kerf {
namespace {

double seconds_to_orthogonalize(int64_t rows, int64_t cols, const proto::Config& config,
                                const Speeds& speeds) {
  const int64_t side = std::min(rows, cols);
  const auto bytes = static_cast<double>(rows * cols * size_of(compute_type(config)));
  const auto gram_bytes = static_cast<double>(side * side * size_of(compute_type(config)));
  const auto launches = static_cast<double>(is_on_gpus(config) ? 2 : 2 * NewtonSchulz::bands(side) + 2);
  const double iteration =
      speeds.seconds_for(KernelKind::matmul,
                         {NewtonSchulz::flops(rows, cols, is_on_gpus(config)) / NewtonSchulz::kIterations,
                          3 * bytes + 4 * gram_bytes}) +
      speeds.seconds_for(KernelKind::elementwise, {.bytes = 3 * gram_bytes}) +
      launches * speeds.throughput.launch_seconds();
  // It is put together, normed and taken apart.
  return NewtonSchulz::kIterations * iteration +
         4 * speeds.seconds_for(KernelKind::elementwise, {.bytes = 2 * bytes});
}

}  // namespace

// Spread experts are priced as if all ranks' were dealt with the other matrices.
void add_muon_costs(const StateLayout& state, const proto::Config& config, const Layout& layout,
                    const Network& network, const Wiring& wiring, StepCost& cost) {
  const Wire tensor = network.tensor_wire(layout.mesh.tensor);
  for (const bool is_spread : {false, true}) {
    const auto along = [&](Axis axis) { return wiring.along(axis_for(is_spread, axis)); };
    const Wire shards =
        layout.shards_weights() ? along(Axis::shard) : (layout.shard_optimizer ? along(Axis::data) : Wire{});
    std::map<std::vector<int64_t>, int64_t> by_shape;
    for (const Holding& held : muon_pieces(state, is_spread)) {
      by_shape[held.piece.tensor.shape] += is_spread ? layout.mesh.expert : 1;
      if (layout.optimizer_shards() == layout.mesh.copies()) continue;
      const auto own =
          static_cast<double>(state.updated_part(held).piece.slice.size() * size_of(DType::float32));
      cost.muon_broadcasts += along(Axis::replicate).seconds_for(own / 2);
    }
    for (const auto& [shape, count] : by_shape) {
      // One rank receives a matrix's parts and sends them back, which is what an all-reduce takes of its
      // link.
      const auto bytes = static_cast<double>(shape[0] * shape[1] * size_of(DType::float32));
      cost.muon_matrices.push_back({seconds_to_orthogonalize(shape[0], shape[1], config, network.speeds()),
                                    std::max(tensor.seconds_for(bytes, 2), shards.seconds_for(bytes, 2)),
                                    count});
    }
  }
}

MuonTime muon_time(const Trial& trial, const Cuts& cuts, int pipeline_rank) {
  const Mesh& mesh = trial.layout.mesh;
  const StepCosts& costs = trial.step_costs();
  std::vector<StepCost::Orthogonalization> matrices;
  MuonTime time;
  for (size_t stage = pipeline_rank; stage < cuts.size(); stage += mesh.pipeline) {
    for (int64_t unit = cuts[stage].begin; unit < cuts[stage].end; ++unit) {
      matrices.insert(matrices.end(), costs[unit].muon_matrices.begin(), costs[unit].muon_matrices.end());
      time.exchanges += costs[unit].muon_broadcasts;
    }
  }
  std::ranges::sort(matrices, std::greater{}, &StepCost::Orthogonalization::computing);
  const int ranks = mesh.tensor * mesh.copies();
  std::vector<StepCost::Orthogonalization> kinds;
  for (const StepCost::Orthogonalization& some : matrices) {
    if (kinds.empty() || kinds.back().computing != some.computing)
      kinds.push_back({some.computing, some.transfers, 0});
    kinds.back().count += some.count;
  }
  Range dealt;
  for (const auto& [computing, transfers, count] : kinds) {
    dealt = {dealt.end, dealt.end + count};
    const auto turns_of = [&](int64_t place) {
      return static_cast<double>(ceil_div(dealt.end - place, ranks) - ceil_div(dealt.begin - place, ranks));
    };
    time.by_place.resize(std::min<int64_t>(ranks, dealt.end));
    for (int64_t place = 0; place < std::ssize(time.by_place); ++place)
      time.by_place[place] += turns_of(place) * computing;
    time.mean_computing += static_cast<double>(count) * computing / ranks;
    time.computing += turns_of(0) * computing;
    time.exchanges += turns_of(0) * transfers;
  }
  return time;
}

int64_t muon_scratch_bytes(const StateLayout& state, const proto::Config& config) {
  int64_t most = 0;
  for (const Holding& held : holdings_of(state.parameters())) {
    if (held.piece.tensor.update != UpdateRule::muon) continue;
    const std::vector<int64_t>& shape = held.piece.tensor.shape;
    most = std::max(
        most, shape[0] * shape[1] * size_of(DType::float32) +
                  NewtonSchulz::scratch_bytes(shape[0], shape[1], compute_type(config), is_on_gpus(config)));
  }
  return most;
}

}  // namespace kerf
