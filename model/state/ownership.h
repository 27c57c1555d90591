#pragma once

#include <map>
#include <span>
#include <utility>
#include <vector>

#include "model/partition.h"
#include "model/state/state_layout.h"

namespace kerf {

// Rows that a replica updates, whose gradient is a sum over those of its ranks that hold them.
struct SharedHoldings {
  std::vector<int> ranks;
  Axis axis = Axis::tensor;       // the pipeline's, if any two of them are on different stages
  std::vector<Holding> holdings;  // in one order on all those ranks
};

// A rank's state, and what it does for the parameters that others hold too. It follows from placements and
// slices alone.
struct Ownership {
  StateLayout layout;
  Mesh mesh;
  // Each trained element has one owner among all ranks, which counts it in the gradient's norm and saves
  // it.
  std::vector<Holding> owned;
  // Sorted by ranks, so that any two ranks meet their common groups in one order.
  std::vector<SharedHoldings> shared;
};

// A sharded optimizer leaves vectors whole. So it does a matrix of which tensor ranks hold slices that
// overlap without being equal, as copied KV heads may: the copies' gradients could not then be added up
// within each replica.
StateLayout find_state_layout(const ModelSpec& model, const Partition& partition, Coordinate at);

// A rank's holdings, apart by which replicas have the very same.
class HoldingsByCopies {
 public:
  std::vector<Holding>& like(const Bucket& bucket) { return lists_[{bucket.is_spread, !bucket.is_sharded}]; }

  // Calls body(holdings, how many replicas have them, the rank's place among those).
  void for_each(const Partition& partition, Coordinate at, const auto& body) const {
    for (const auto& [kind, holdings] : lists_) {
      const auto [is_spread, is_whole] = kind;
      const Copies copies = partition.copies_of(at, is_spread);
      body(holdings, is_whole ? copies.count : copies.teams(), is_whole ? copies.index : copies.team());
    }
  }

 private:
  std::map<std::pair<bool, bool>, std::vector<Holding>> lists_;
};

// Of the holdings that all replicas have, those that one of them owns. Each goes to the replica with the
// least so far.
std::vector<Holding> share_of_replica(const std::vector<Holding>& holdings, int replicas, int replica);
// What a checkpoint has of them.
int64_t snapshot_bytes(std::span<const Holding> holdings);

Ownership find_ownership(const ModelSpec& model, const Partition& partition, int rank);

}  // namespace kerf
