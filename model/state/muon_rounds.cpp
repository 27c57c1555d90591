#include "model/state/muon_rounds.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <set>

#include "model/graph/newton_schulz.h"

namespace kerf {
namespace {

// One tensor rank's pieces of Muon's matrices, in an order that is the same on all of them.
struct MuonPieces {
  StateLayout layout;
  std::vector<Holding> holdings;

  MuonPieces(StateLayout state, bool is_spread)
      : layout(std::move(state)), holdings(muon_pieces(layout, is_spread)) {
    std::ranges::stable_sort(holdings, std::greater{}, [](const Holding& held) {
      return NewtonSchulz::flops(held.piece.tensor.shape[0], held.piece.tensor.shape[1], true);
    });
  }
};

// Those of the members that have one of these shards.
std::vector<MuonMatrix::Part> parts_of(std::span<const MuonPieces> tensor_ranks, size_t matrix,
                                       std::span<const int> shards) {
  std::vector<MuonMatrix::Part> parts;
  std::set<Slice> seen;
  for (const int shard : shards) {
    int member = shard * static_cast<int>(tensor_ranks.size());
    for (const auto& [layout, holdings] : tensor_ranks) {
      const Slice slice = layout.updated_part(holdings.at(matrix), shard).piece.slice;
      if (!slice.empty()) parts.push_back({member, slice, seen.insert(slice).second});
      ++member;
    }
  }
  return parts;
}

}  // namespace

std::vector<int> muon_team(const Partition& partition, Coordinate at, bool is_spread) {
  const Mesh& mesh = partition.mesh;
  if (!partition.muon || (is_spread && mesh.expert == 1)) return {mesh.rank_of(at)};
  const Copies copies = partition.copies_of(at, is_spread);
  const int stride = mesh.stride(axis_for(is_spread, Axis::data));
  const int first = mesh.rank_of(at) - at.tensor_rank - copies.shard() * stride;
  std::vector<int> ranks(int64_t{mesh.tensor} * copies.shards);
  for (int member = 0; member < std::ssize(ranks); ++member)
    ranks[member] = first + member / mesh.tensor * stride + member % mesh.tensor;
  return ranks;
}

int muon_place(const Partition& partition, Coordinate at, bool is_spread) {
  const Copies copies = partition.copies_of(at, is_spread);
  return (copies.shard() * partition.mesh.tensor + at.tensor_rank) * copies.teams() + copies.team();
}

std::vector<Holding> muon_pieces(const StateLayout& layout, bool is_spread) {
  std::vector<Holding> pieces = holdings_of(layout.parameters());
  std::erase_if(pieces, [&](const Holding& held) {
    return held.piece.tensor.update != UpdateRule::muon ||
           layout.parameters()[held.parameter].is_spread != is_spread;
  });
  return pieces;
}

MuonRounds find_muon_rounds(const ModelSpec& model, const Partition& partition, Coordinate at,
                            bool is_spread) {
  const Mesh& mesh = partition.mesh;
  if (!partition.muon || (is_spread && mesh.expert == 1)) return {};
  const Copies copies = partition.copies_of(at, is_spread);
  const int shard = copies.shard();
  MuonRounds found{is_spread, copies.teams(), copies.team(), shard * mesh.tensor + at.tensor_rank};
  std::vector<MuonPieces> tensor_ranks;
  for (Coordinate other{at.stage, at.replica, 0, at.context_rank}; other.tensor_rank < mesh.tensor;
       ++other.tensor_rank)
    tensor_ranks.emplace_back(find_state_layout(model, partition, other), is_spread);
  std::vector<int> all_shards(copies.shards);
  std::iota(all_shards.begin(), all_shards.end(), 0);

  const auto& [layout, holdings] = tensor_ranks[at.tensor_rank];
  for (size_t index = 0; index < holdings.size(); ++index) {
    const int place = static_cast<int>(index) % (mesh.tensor * copies.count);
    if (place == 0) found.rounds.emplace_back();
    MuonMatrix matrix{place % found.teams, place / found.teams, layout.updated_part(holdings[index])};
    // A slice that several shards update is one that they all do.
    for (const MuonMatrix::Part& part : parts_of(tensor_ranks, index, std::array{0, shard})) {
      if (part.member != found.member) continue;
      matrix.is_first = part.is_first;
      break;
    }
    if (place == muon_place(partition, at, is_spread))
      matrix.parts = parts_of(tensor_ranks, index, all_shards);
    found.rounds.back().push_back(std::move(matrix));
  }
  return found;
}

}  // namespace kerf
