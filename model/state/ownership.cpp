#include "model/state/ownership.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <set>
#include <string>
#include <tuple>

#include "core/error.h"
#include "model/stage.h"

namespace kerf {
namespace {

struct Holder {
  Coordinate at;
  Slice slice;
};
// For each logical tensor, who holds a slice of it within one replica, in rank order.
using Holders = std::map<std::string, std::vector<Holder>>;

Holders find_holders(const ModelSpec& model, const Partition& partition, Range stages, Coordinate me) {
  Holders holders;
  for (auto stage = static_cast<int>(stages.begin); stage < stages.end; ++stage) {
    for (int tensor_rank = 0; tensor_rank < partition.mesh.tensor; ++tensor_rank) {
      const Coordinate at{stage, me.replica, tensor_rank, me.context_rank};
      for (const Holding& held : holdings_of(rank_parameters(model, partition, at))) {
        holders[held.piece.tensor.name].push_back({at, held.piece.slice});
      }
    }
  }
  return holders;
}

bool overlap_in_part(const std::vector<Holder>& holders) {
  return std::ranges::any_of(holders, [&](const Holder& one) {
    return std::ranges::any_of(holders, [&](const Holder& other) {
      return one.slice != other.slice && !intersect(one.slice, other.slice).empty();
    });
  });
}

Sharding::Cut cut_of(const Parameter& parameter, const Holders& holders, bool cuts_weights) {
  if (!parameter.has_compute_type() || !(parameter.is_trained() || cuts_weights)) return Sharding::Cut::none;
  Sharding::Cut cut = Sharding::Cut::by_bucket;
  for (const Piece& piece : parameter.pieces) {
    const std::vector<Holder>& all = holders.at(piece.tensor.name);
    if (overlap_in_part(all)) return Sharding::Cut::none;
    if (std::ranges::count(all, piece.slice, &Holder::slice) > 1) cut = Sharding::Cut::by_piece;
  }
  return cut;
}

// Cuts a holding wherever another rank's slice starts or ends, so that each part has one set of holders.
std::vector<Holding> cut_at_edges(const Holding& held, const std::vector<Holder>& holders) {
  const Slice& slice = held.piece.slice;
  std::set<int64_t> edges;
  for (const Holder& holder : holders) {
    const Slice common = intersect(slice, holder.slice);
    if (common.empty()) continue;
    ensure(holder.slice.cols == slice.cols, "ranks hold overlapping columns of {}", held.piece.tensor.name);
    edges.insert({common.rows.begin, common.rows.end});
  }
  std::vector<Holding> parts;
  for (auto edge = edges.begin(); std::next(edge) != edges.end(); ++edge) {
    parts.push_back(held.within({*edge, *std::next(edge)}));
  }
  return parts;
}

// A checkpoint keeps one slice of a tensor a rank, so the parts that a rank owns are joined again.
void append_joined(std::vector<Holding>& holdings, const Holding& part) {
  if (holdings.empty() || holdings.back().piece.tensor.name != part.piece.tensor.name) {
    holdings.push_back(part);
    return;
  }
  Holding& last = holdings.back();
  ensure(last.rows.end == part.rows.begin, "a rank owns separate parts of {}", part.piece.tensor.name);
  last.rows.end = part.rows.end;
  last.piece.slice.rows.end = part.piece.slice.rows.end;
}

}  // namespace

StateLayout find_state_layout(const ModelSpec& model, const Partition& partition, Coordinate at) {
  std::vector<Parameter> parameters = rank_parameters(model, partition, at);
  const int shards = partition.optimizer_shards;
  if (shards == 1) return StateLayout(std::move(parameters));
  // Stages that share a tensor hold the same slices of it, so this stage's ranks tell all.
  const Holders holders = find_holders(model, partition, {at.stage, at.stage + 1}, at);
  const Copies of_experts = partition.copies_of(at, true);
  Sharding sharding{.replica = partition.copies_of(at, false).shard(),
                    .replicas = shards,
                    .cuts_weights = partition.mesh.weight_shards > 1,
                    .expert_replica = of_experts.shard(),
                    .expert_replicas = of_experts.shards};
  for (const Parameter& parameter : parameters) {
    const bool stays_whole = parameter.is_spread && of_experts.shards == 1;
    sharding.parameters.push_back(stays_whole ? Sharding::Cut::none
                                              : cut_of(parameter, holders, sharding.cuts_weights));
  }
  return StateLayout(std::move(parameters), sharding);
}

std::vector<Holding> share_of_replica(const std::vector<Holding>& holdings, int replicas, int replica) {
  std::vector<int64_t> load(replicas);
  std::vector<Holding> dealt;
  for (const Holding& holding : holdings) {
    const auto least = std::ranges::min_element(load);
    *least += holding.piece.slice.size();
    if (least - load.begin() == replica) dealt.push_back(holding);
  }
  return dealt;
}

int64_t snapshot_bytes(std::span<const Holding> holdings) {
  int64_t bytes = 0;
  for (const Holding& holding : holdings)
    bytes += checkpoint_bytes(holding.piece.tensor.update, holding.piece.slice.size());
  return bytes;
}

Ownership find_ownership(const ModelSpec& model, const Partition& partition, int rank) {
  const Mesh& mesh = partition.mesh;
  const Coordinate me = mesh.coordinate_of(rank);
  const Holders holders = find_holders(model, partition, {0, mesh.pipeline}, me);
  Ownership ownership{find_state_layout(model, partition, me), mesh};
  const StateLayout& layout = ownership.layout;

  // Of which this rank is the first holder.
  HoldingsByCopies first_held;
  std::map<std::vector<int>, std::vector<Holding>> groups;
  for (const Holding& piece : holdings_of(layout.parameters())) {
    const Holding updated = layout.updated_part(piece);
    if (updated.rows.empty() || piece.piece.tensor.update == UpdateRule::frozen) continue;
    const std::vector<Holder>& others = holders.at(piece.piece.tensor.name);
    const Bucket& bucket = layout.buckets()[layout.bucket_of(piece)];
    // Tensor ranks that do the same work already have the same gradient; stages never do.
    const bool whole_on_each_slice = layout.parameters()[piece.parameter].placement == Placement::same;
    for (const Holding& part : cut_at_edges(updated, others)) {
      const auto holds = [&](const Holder& holder) { return holder.slice.contains(part.piece.slice); };
      if (std::ranges::find_if(others, holds)->at == me) append_joined(first_held.like(bucket), part);
      std::vector<int> ranks;
      for (const Holder& holder : others) {
        if (holds(holder) && (!whole_on_each_slice || holder.at.tensor_rank == me.tensor_rank)) {
          ranks.push_back(mesh.rank_of(holder.at));
        }
      }
      if (ranks.size() == 1) continue;
      ensure(!bucket.is_sharded || bucket.parameters.size() == 1, "the holders of {} may cut it differently",
             piece.piece.tensor.name);
      groups[ranks].push_back(part);
    }
  }

  first_held.for_each(partition, me, [&](const std::vector<Holding>& holdings, int replicas, int replica) {
    std::ranges::copy(share_of_replica(holdings, replicas, replica), std::back_inserter(ownership.owned));
  });
  for (auto& [ranks, holdings] : groups) {
    std::ranges::sort(holdings, {},
                      [](const Holding& h) { return std::tie(h.piece.tensor.name, h.piece.slice); });
    const bool spans_stages =
        mesh.coordinate_of(ranks.front()).stage != mesh.coordinate_of(ranks.back()).stage;
    ownership.shared.push_back({ranks, spans_stages ? Axis::pipeline : Axis::tensor, std::move(holdings)});
  }
  return ownership;
}

}  // namespace kerf
