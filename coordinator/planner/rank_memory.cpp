#include "coordinator/planner/rank_memory.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "coordinator/planner/muon_costs.h"
#include "model/graph/cpu_workspace.h"
#include "model/graph/matmul_padding.h"
#include "model/slices.h"
#include "model/state/muon_rounds.h"
#include "model/switches.h"
#include "parallel/buffers.h"
#include "parallel/nccl_terms.h"
#include "parallel/transfers.h"

namespace kerf {
namespace {

// What a snapshot has of holdings that some replicas take turns to save. Layers repeat, so the first few are
// dealt every size of matrix.
int64_t most_dealt_bytes(const std::vector<Holding>& holdings, int replicas) {
  constexpr int kReplicasLookedAt = 16;
  int64_t most = 0;
  for (int replica = 0; replica < std::min(replicas, kReplicasLookedAt); ++replica)
    most = std::max(most, snapshot_bytes(share_of_replica(holdings, replicas, replica)));
  return most;
}

// As measured: a loaded program's node with its values, and its share of the program for evaluation.
constexpr int64_t kBytesANode = 2300;

// What a pipeline rank holds whatever its schedule. Replica 0 has the largest shares.
struct FixedMemory {
  proto::PipelineRank memory;
  std::vector<RegionBytes> chunks;
};

FixedMemory fixed_memory_of(const proto::Config& config, const Layout& layout, const ModelSpec& model,
                            const Partition& partition, int rank, bool trains, int threads) {
  const TensorRank tensor_rank = busiest_tensor_rank(model, partition.mesh.tensor);
  const Coordinate at{.stage = rank, .tensor_rank = tensor_rank.index};
  // Who owns and shares what makes no difference to a program's memory.
  const Ownership ownership{find_state_layout(model, partition, at), partition.mesh};
  const StateLayout& state_layout = ownership.layout;
  int64_t held = 0;
  HoldingsByCopies updated;
  for (const Holding& piece : holdings_of(state_layout.parameters())) {
    held += piece.piece.slice.size();
    updated.like(state_layout.buckets()[state_layout.bucket_of(piece)])
        .push_back(state_layout.updated_part(piece));
  }
  const StateBytes state = state_layout.bytes(kEveryUnit, compute_type(config), trains, partition.exact);
  FixedMemory fixed;
  proto::PipelineRank& memory = fixed.memory;
  memory.set_parameters(held);
  memory.set_weight_bytes(state.weights);
  memory.set_gradient_bytes(state.gradients);
  memory.set_optimizer_bytes(state.optimizer);
  memory.set_state_bytes(state.total());
  updated.for_each(partition, at, [&](const std::vector<Holding>& holdings, int replicas, int /*replica*/) {
    memory.set_snapshot_bytes(memory.snapshot_bytes() + most_dealt_bytes(holdings, replicas));
  });

  const int64_t tokens = ceil_div(config.train().batch(), partition.mesh.data) *
                         ceil_div(config.data().seq_len(), partition.mesh.context);
  const int64_t batch_copies = is_on_gpus(config) ? 1 : 3;  // two take turns on the host
  int64_t other =
      process_bytes(config) + batch_copies * tokens * BatchColumns::kCount * size_of(DType::int32);
  int64_t workspace = 0;
  for (const Range units : partition.chunks_of(rank)) {
    StageOptions options = training_options(config, layout, units, tensor_rank);
    options.training = trains;
    if (layout.shards_weights()) options.ownership = &ownership;
    const Program program = compile_stage(model, options);
    fixed.chunks.push_back(program.memory.region_bytes);
    workspace = std::max(workspace, is_on_gpus(config) ? padding_scratch_bytes(program.graph)
                                                       : cpu::workspace_floats(program.graph, threads) *
                                                             size_of(DType::float32));
    if (!is_on_gpus(config)) other += kBytesANode * std::ssize(program.graph.nodes());
    // Training keeps a program for evaluation too.
    for (const Constant& table : program.graph.constants())
      other += (trains ? 2 : 1) * program.graph[table.id].bytes();
  }
  memory.set_other_bytes(other + workspace + muon_scratch_bytes(state_layout, config));
  return fixed;
}

// The most groups that a tensor rank has for KV heads which it shares with some of the others, but not all.
int count_kv_groups(const ModelSpec& model, int degree) {
  if (model.latent()) return 0;
  std::map<int64_t, Range> holders;  // by KV head
  for (int index = 0; index < degree; ++index) {
    const Range heads = slices_of(model, {index, degree}).kv_heads;
    for (const int64_t head : {heads.begin, heads.end - 1})
      holders.try_emplace(head, Range{index, index}).first->second.end = index + 1;
  }
  std::vector<int> groups(degree);
  for (const auto& [head, ranks] : holders) {
    if (ranks.size() == 1 || ranks.size() == degree) continue;
    for (int64_t rank = ranks.begin; rank < ranks.end; ++rank) ++groups[rank];
  }
  return std::ranges::max(groups);
}

// A rank touches a part of each member's share of a group's window in shared memory.
int64_t window_bytes(const Mesh& mesh, const Network& network) {
  constexpr int64_t kBytesAMember = 256 << 10;
  std::set<std::pair<int, int>> groups;
  for (const Axis axis : kAxes) groups.emplace(mesh.degree(axis), mesh.stride(axis));
  int64_t members = std::min(mesh.size(), network.ranks_on_first_host()) - 1;  // for MPI's own buffers
  for (const auto& [degree, stride] : groups)
    members += degree * stride <= network.ranks_on_first_host() ? degree - 1 : 0;
  return members * kBytesAMember;
}

// By pipeline rank, for the groups that it joins. Those of the same ranks have one communicator.
std::vector<int64_t> communicator_bytes(const proto::Config& config, const ModelSpec& model,
                                        const Partition& partition, const Network& network) {
  const Mesh& mesh = partition.mesh;
  std::vector<int64_t> bytes(mesh.pipeline, is_on_gpus(config) ? 0 : window_bytes(mesh, network));
  if (config.parallel().transport() != proto::TRANSPORT_NCCL || mesh.size() == 1) return bytes;
  const auto along = [&](int members, int stride, Traffic traffic = Traffic::collectives) {
    return members == 1 ? 0 : nccl_bytes(traffic, network.fewest_on_a_host(mesh.size(), members, stride));
  };
  const int stride = mesh.size() / mesh.pipeline;
  int64_t common = nccl_bytes(Traffic::scalars) + along(mesh.tensor, 1) * count_kv_groups(model, mesh.tensor);
  std::set<std::tuple<int, int, Traffic>> groups;
  for (const Axis axis : kAxes)
    groups.emplace(mesh.degree(axis), mesh.stride(axis),
                   axis == Axis::pipeline ? Traffic::transfers : Traffic::collectives);
  for (const auto& group : groups) common += std::apply(along, group);
  constexpr int64_t kBytesAPeer = 4 << 20;
  for (const bool is_spread : {false, true}) {
    const auto team = static_cast<int>(muon_team(partition, {}, is_spread).size());
    common += along(team, is_spread && mesh.tensor == 1 ? mesh.expert : 1, Traffic::transfers) +
              (team - 1) * kBytesAPeer;
  }
  const int64_t between_stages = along(mesh.pipeline, stride);
  for (int rank = 0; rank < mesh.pipeline; ++rank) {
    const bool shares_ends = model.tie_embeddings() && (rank == 0 || rank + 1 == mesh.pipeline);
    const bool shares_a_table = uses(model, proto::POSITION_T5);  // with every stage
    bytes[rank] = common + between_stages *
                               std::min(mesh.pipeline - 1, (shares_ends ? 1 : 0) + (shares_a_table ? 1 : 0));
  }
  return bytes;
}

}  // namespace

int64_t process_bytes(const proto::Config& config) {
  // As measured: the code and libraries, MPI's buffers and the transport's. A GPU's free memory has that
  // taken off already.
  return is_on_gpus(config) ? 0 : int64_t{48} << 20;
}

std::vector<proto::PipelineRank> plan_rank_memory(const proto::Config& config, const Layout& layout,
                                                  const ModelSpec& model, std::span<const int64_t> first_like,
                                                  bool trains, const Cuts& cuts, const Network& network,
                                                  int threads) {
  const Partition partition{
      layout.mesh,           cuts, layout.sequence, layout.state_shards(trains), trains && uses_muon(config),
      config.train().exact()};
  const ScheduleShape shape = ScheduleShape::of(config, layout, trains);
  const bool holds_all = trains && shape.kind == proto::PIPELINE_SCHEDULE_GPIPE;
  const Schedule schedule = add_transfers(make_schedule(holds_all ? shape : shortened(shape, 1 << 14)));
  std::map<std::vector<std::vector<int64_t>>, FixedMemory> known;  // by the kinds of each chunk's units
  const std::vector<int64_t> communicators = communicator_bytes(config, model, partition, network);
  std::vector<proto::PipelineRank> ranks;
  for (int rank = 0; rank < layout.mesh.pipeline; ++rank) {
    std::vector<std::vector<int64_t>> kinds;
    for (const Range units : partition.chunks_of(rank))
      kinds.emplace_back(first_like.begin() + units.begin, first_like.begin() + units.end);
    if (!known.contains(kinds))
      known[kinds] = fixed_memory_of(config, layout, model, partition, rank, trains, threads);
    const FixedMemory& fixed = known[kinds];
    const ActionList actions = with_overlap(schedule.ranks[rank], overlap_of(config.parallel()));
    proto::PipelineRank& memory = ranks.emplace_back(fixed.memory);
    memory.set_activation_bytes(plan_buffers(actions, layout.mesh.pipeline, fixed.chunks).peak_bytes);
    memory.set_other_bytes(memory.other_bytes() + communicators[rank]);
    memory.set_total_bytes(memory.state_bytes() + memory.activation_bytes() + memory.other_bytes());
  }
  return ranks;
}

int64_t least_state_bytes(const UnitCost& units, const Layout& layout, bool trains) {
  const auto cut = [&](int64_t all, int64_t spread, int shards) {
    return (all - spread) / shards + spread / layout.mesh.shards_of_experts(shards);
  };
  const StateBytes& all = units.state;
  const StateBytes& spread = units.spread_state;
  return cut(all.weights + all.gradients, spread.weights + spread.gradients, layout.mesh.weight_shards) +
         cut(all.optimizer, spread.optimizer, layout.state_shards(trains));
}

int64_t least_bytes(const Trial& trial, const UnitCost& units, int in_flight) {
  return least_state_bytes(units, trial.layout, trial.shape.trains) + in_flight * units.saved_bytes;
}

std::vector<int64_t> least_rank_bytes(const Trial& trial, const Cuts& cuts) {
  const ScheduleShape& shape = trial.shape;
  std::vector<int64_t> bytes;
  for (int rank = 0; rank < shape.ranks; ++rank) {
    const InFlight in_flight = count_in_flight(shape, rank);
    int64_t held = trial.holds_tied_copy(rank) ? least_bytes(trial, trial.units.tied(), 0) : 0;
    int64_t scratch = 0;
    for (int chunk = 0; chunk < shape.chunks; ++chunk) {
      const UnitCost units = trial.units.sum(cuts[chunk * shape.ranks + rank]);
      held += least_bytes(trial, units, in_flight.by_chunk[chunk]) +
              in_flight.owing_weights * units.deferred_bytes;
      scratch = std::max(scratch, units.scratch_bytes);
    }
    bytes.push_back(held + scratch);
  }
  return bytes;
}

double least_fullest_bytes(const Trial& trial) {
  const UnitCost layers = trial.units.sum({1, trial.units.size() - 1});
  double models_a_byte = 0;
  for (int rank = 0; rank < trial.shape.ranks; ++rank) {
    const std::vector<int> in_flight = count_in_flight(trial.shape, rank).by_chunk;
    const int mean = std::accumulate(in_flight.begin(), in_flight.end(), 0) / trial.shape.chunks;
    models_a_byte += 1 / static_cast<double>(least_bytes(trial, layers, mean));
  }
  return 1 / models_a_byte;
}

}  // namespace kerf
