#pragma once

#include <vector>

#include "coordinator/planner/wiring.h"
#include "model/stage.h"
#include "model/state/states.h"
#include "parallel/simulator.h"

namespace kerf {

// What one unit's program takes on one micro-batch. Nothing is fused across units, so a stage's times are the
// sums of its units'.
struct UnitCost {
  StageTime computing{0, 0, 0};
  StageTime time{0, 0, 0};     // with the tensor and context groups' collectives
  StageTime matmuls{0, 0, 0};  // a part of `computing`, with attention's
  StateBytes state;            // with no sharding
  StateBytes spread_state;     // a part of that
  // Lower bounds for a stage that has the unit.
  int64_t saved_bytes = 0;
  int64_t deferred_bytes = 0;
  int64_t scratch_bytes = 0;
};

// Layers of one kind differ only in their weights. Gives each unit the first one that is like it.
std::vector<int64_t> first_like_units(const ModelSpec& model);

// The tensor rank that has the most to do and to hold.
TensorRank busiest_tensor_rank(const ModelSpec& model, int degree);

// All units, as compiled for a layout.
class UnitCosts {
 public:
  UnitCosts(const proto::Config& config, const Layout& layout, const ModelSpec& model, bool trains,
            std::span<const int64_t> first_like, const Network& network);

  const UnitCost& operator[](int64_t unit) const { return kinds_[kind_of_unit_[unit]]; }
  int64_t size() const { return std::ssize(kind_of_unit_); }
  UnitCost sum(Range units) const;
  const UnitCost& total() const { return total_; }

  // What crosses between two stages.
  int64_t stream_bytes() const { return stream_bytes_; }
  // The table that the head shares with the embedding. The head's own figures leave it out.
  const UnitCost& tied() const { return tied_; }

 private:
  std::vector<UnitCost> kinds_;
  std::vector<size_t> kind_of_unit_;
  UnitCost total_;
  int64_t stream_bytes_ = 0;
  UnitCost tied_;
};

}  // namespace kerf
