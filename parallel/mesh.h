#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <numeric>
#include <string_view>
#include <vector>

namespace kerf {

// The kinds of group that ranks talk in.
enum class Axis : uint8_t {
  tensor,
  context,
  pipeline,
  data,       // all copies of the same weights: the context ranks of every replica
  shard,      // those of them that FSDP cuts one copy over
  replicate,  // and those that then have the same shard
  expert,     // copies that have all of a layer's experts between them
  // As data, shard and replicate, among the copies that have the same experts.
  expert_data,
  expert_shard,
  expert_replicate,
};

inline constexpr std::array kAxes{
    Axis::tensor,    Axis::context, Axis::pipeline,    Axis::data,         Axis::shard,
    Axis::replicate, Axis::expert,  Axis::expert_data, Axis::expert_shard, Axis::expert_replicate};

// The data, shard or replicate axis of some weights: those of experts that are spread, or any others.
constexpr Axis axis_for(bool is_spread, Axis axis) {
  constexpr int kApart = static_cast<int>(Axis::expert_data) - static_cast<int>(Axis::data);
  return is_spread ? static_cast<Axis>(static_cast<int>(axis) + kApart) : axis;
}

constexpr std::string_view name_of(Axis axis) {
  return std::array{"tensor",    "context", "pipeline",    "data",         "shard",
                    "replicate", "expert",  "expert_data", "expert_shard", "expert_replicate"}
      .at(static_cast<size_t>(axis));
}

// Where a rank stands on the mesh.
struct Coordinate {
  int stage = 0;
  int replica = 0;
  int tensor_rank = 0;
  int context_rank = 0;

  auto operator<=>(const Coordinate&) const = default;
};

// Ranks as a grid. The more an axis talks, the closer its ranks are: tensor ranks are adjacent, then come
// context ranks, data replicas and pipeline stages.
struct Mesh {
  int tensor = 1;
  int pipeline = 1;
  int data = 1;
  int context = 1;
  // These two divide copies(), and add no ranks.
  int weight_shards = 1;
  int expert = 1;

  int size() const { return tensor * pipeline * copies(); }
  // The ranks that work on the same weights, and a rank's place among them.
  int copies() const { return context * data; }
  int copy_of(Coordinate at) const { return at.replica * context + at.context_rank; }

  // Where other state is cut over so many copies, that of spread experts is cut over these.
  int shards_of_experts(int shards) const { return shards / std::gcd(shards, expert); }

  int degree(Axis axis) const {
    const int shards = shards_of_experts(weight_shards);
    return std::array{tensor,        context,
                      pipeline,      copies(),
                      weight_shards, copies() / weight_shards,
                      expert,        copies() / expert,
                      shards,        copies() / expert / shards}
        .at(static_cast<size_t>(axis));
  }
  // From one of a group's ranks to the next.
  int stride(Axis axis) const {
    const int same_experts = tensor * expert;
    return std::array{1,
                      tensor,
                      tensor * copies(),
                      tensor,
                      tensor,
                      tensor * weight_shards,
                      tensor,
                      same_experts,
                      same_experts,
                      same_experts * shards_of_experts(weight_shards)}
        .at(static_cast<size_t>(axis));
  }

  int rank_of(Coordinate at) const { return (at.stage * copies() + copy_of(at)) * tensor + at.tensor_rank; }

  Coordinate coordinate_of(int rank) const {
    const int copy = rank / tensor % copies();
    return {rank / (tensor * copies()), copy / context, rank % tensor, copy % context};
  }

  int place_on(Axis axis, Coordinate at) const { return rank_of(at) / stride(axis) % degree(axis); }

  // The ranks that differ from `at` on one axis alone, in order along it.
  std::vector<int> group(Axis axis, Coordinate at) const {
    const int own = place_on(axis, at);
    std::vector<int> ranks(degree(axis));
    for (int place = 0; place < degree(axis); ++place)
      ranks[place] = rank_of(at) + (place - own) * stride(axis);
    return ranks;
  }

  std::vector<int> all_ranks() const {
    std::vector<int> ranks(size());
    std::iota(ranks.begin(), ranks.end(), 0);
    return ranks;
  }
  auto operator<=>(const Mesh&) const = default;
};

}  // namespace kerf
