#pragma once

#include <cstdint>
#include <numeric>
#include <vector>

#include "core/regions.h"
#include "model/graph/graph.h"

namespace kerf {

// Every buffer starts at a multiple of this many bytes.
inline constexpr int64_t kAlignment = 256;

// Indices into a graph's nodes, one range after the other. All but the first may be empty.
struct Passes {
  Range forward;
  Range backward;
  Range weights;
  // Once a step: see model/state/step_collectives.h.
  Range reduce;
  Range gather;
  Range settle;

  // Those of a micro-batch.
  Range all() const { return {0, weights.end}; }
};

// What crosses a program's edge, between its passes. The gradients match the inputs and outputs by index.
struct Ports {
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::vector<ValueId> output_gradients;
  std::vector<ValueId> input_gradients;
};

struct Location {
  Region region = Region::scratch;
  int64_t offset = 0;
  // The nodes during which its bytes hold this value, or one that it overwrites or is overwritten by.
  Range lifetime;
};

struct MemoryPlan {
  // By value; only activations have one. A value that is recomputed has another from the node that does that
  // on.
  std::vector<Location> first, recomputed;
  std::vector<int64_t> recomputed_at;
  RegionBytes region_bytes;

  const Location& at(ValueId id, int64_t node) const {
    return (node < recomputed_at[id] ? first : recomputed)[id];
  }
  int64_t bytes(Region region) const { return region_bytes[region]; }
  // For one micro-batch.
  int64_t all_bytes() const {
    return std::accumulate(region_bytes.values.begin(), region_bytes.values.end(), int64_t{0});
  }
};

// Gives each activation a place. This is the only code that lets two values share memory: when their
// lifetimes do not meet, or when an op may overwrite an input that nothing reads later. The nodes of a
// `chunked` run take turns, so their values all live at once.
MemoryPlan plan_memory(const Graph& graph, const Passes& passes, const Ports& ports,
                       std::span<const Range> chunked);

}  // namespace kerf
