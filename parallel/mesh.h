#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <numeric>
#include <string_view>
#include <vector>

namespace kerf {

enum class Axis : uint8_t { tensor, pipeline, data };
inline constexpr std::array kAxes{Axis::tensor, Axis::pipeline, Axis::data};

constexpr std::string_view name_of(Axis axis) {
  return std::array{"tensor", "pipeline", "data"}.at(static_cast<size_t>(axis));
}

// Where a rank stands on the mesh's three axes.
struct Coordinate {
  int stage = 0;
  int replica = 0;
  int tensor_rank = 0;

  int& along(Axis axis) { return *std::array{&tensor_rank, &stage, &replica}.at(static_cast<size_t>(axis)); }
  auto operator<=>(const Coordinate&) const = default;
};

// Ranks as a grid. The more an axis talks, the closer its ranks are: tensor ranks are adjacent, then come
// data replicas, then pipeline stages.
struct Mesh {
  int tensor = 1;
  int pipeline = 1;
  int data = 1;

  int size() const { return tensor * pipeline * data; }
  int degree(Axis axis) const { return std::array{tensor, pipeline, data}.at(static_cast<size_t>(axis)); }
  int rank_of(Coordinate at) const { return (at.stage * data + at.replica) * tensor + at.tensor_rank; }
  Coordinate coordinate_of(int rank) const {
    return {.stage = rank / (tensor * data), .replica = rank / tensor % data, .tensor_rank = rank % tensor};
  }

  // The ranks that differ from `at` on one axis alone, in order along it.
  std::vector<int> group(Axis axis, Coordinate at) const {
    std::vector<int> ranks;
    for (int& place = at.along(axis) = 0; place < degree(axis); ++place) ranks.push_back(rank_of(at));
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
