#pragma once

#include <compare>
#include <numeric>
#include <vector>

namespace kerf {

// Where a rank stands on the mesh's three axes.
struct Coordinate {
  int stage = 0;
  int replica = 0;
  int tensor_rank = 0;

  auto operator<=>(const Coordinate&) const = default;
};

// Ranks as a grid. The more an axis talks, the closer its ranks are: tensor slices are adjacent, then come
// data replicas, then pipeline stages.
struct Mesh {
  int tensor = 1;
  int pipeline = 1;
  int data = 1;

  int size() const { return tensor * pipeline * data; }
  int rank_of(Coordinate at) const { return (at.stage * data + at.replica) * tensor + at.tensor_rank; }
  Coordinate coordinate_of(int rank) const {
    return {.stage = rank / (tensor * data), .replica = rank / tensor % data, .tensor_rank = rank % tensor};
  }

  // The ranks that differ from `at` on one axis alone, in order along it.
  std::vector<int> tensor_group(Coordinate at) const { return along(at, &Coordinate::tensor_rank, tensor); }
  std::vector<int> pipeline_group(Coordinate at) const { return along(at, &Coordinate::stage, pipeline); }
  std::vector<int> data_group(Coordinate at) const { return along(at, &Coordinate::replica, data); }

  std::vector<int> all_ranks() const {
    std::vector<int> ranks(size());
    std::iota(ranks.begin(), ranks.end(), 0);
    return ranks;
  }

 private:
  std::vector<int> along(Coordinate at, int Coordinate::* axis, int degree) const {
    std::vector<int> ranks;
    for (at.*axis = 0; at.*axis < degree; ++(at.*axis)) ranks.push_back(rank_of(at));
    return ranks;
  }
};

}  // namespace kerf
