#pragma once

#include <vector>

#include "model/stage.h"

namespace kerf {

// The ranks that work on the same weights, and one's place among them. They form teams of neighbours, each of
// which has one copy of the optimizer's state.
struct Copies {
  int count = 1;
  int index = 0;
  int shards = 1;  // in a team

  int shard() const { return index % shards; }
  int teams() const { return count / shards; }
  int team() const { return index / shards; }
};

// How a model is cut over the ranks.
struct Partition {
  Mesh mesh;
  // Each stage's units. With more stages than pipeline ranks, they are dealt in turn.
  std::vector<Range> stages;
  bool sequence = false;
  int optimizer_shards = 1;  // see Layout
  bool muon = false;
  bool exact = false;

  static Partition of(const proto::Plan& plan, const proto::Config& config = {});

  TensorRank tensor_rank_of(Coordinate at) const { return {at.tensor_rank, mesh.tensor, exact}; }

  // Of spread experts, or of any other weights.
  Copies copies_of(Coordinate at, bool is_spread) const {
    const Axis axis = axis_for(is_spread, Axis::data);
    return {mesh.degree(axis), mesh.place_on(axis, at),
            is_spread ? mesh.shards_of_experts(optimizer_shards) : optimizer_shards};
  }

  // The units of a pipeline rank's stages.
  std::vector<Range> chunks_of(int pipeline_rank) const;
};

// The parameters of all of a rank's chunks, each once.
std::vector<Parameter> rank_parameters(const ModelSpec& model, const Partition& partition, Coordinate at);

}  // namespace kerf
