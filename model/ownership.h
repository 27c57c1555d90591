#pragma once

#include <span>
#include <vector>

#include "model/parameter.h"
#include "model/partition.h"

namespace kerf {

// Whole rows of one of a rank's parameters, and the slice of a logical tensor that they hold.
struct Holding {
  size_t parameter = 0;
  Range rows;
  Piece piece;

  // The part that holds these rows of the tensor, which may be none.
  Holding within(Range tensor_rows) const;
};

// Which rows a replica updates, and keeps moments for. Without a sharded optimizer, that is all of them.
struct Sharding {
  std::vector<bool> parameters;  // those whose pieces are each cut by rows over the replicas; it may be empty
  int replica = 0;
  int replicas = 1;

  bool cuts(size_t parameter) const { return parameter < parameters.size() && parameters[parameter]; }
  // Of a whole piece.
  Holding part_of(const Holding& piece) const;
};

// Rows that a replica updates, whose gradient is a sum over those of its ranks that hold them.
struct SharedHoldings {
  std::vector<int> ranks;
  std::vector<Holding> holdings;  // in one order on all those ranks
};

// What a rank does for the parameters that others hold too. It follows from placements and slices alone.
struct Ownership {
  std::vector<Parameter> parameters;
  Sharding sharding;
  // Each element of the model has one owner among all ranks, which counts it in the gradient's norm and saves
  // it.
  std::vector<Holding> owned;
  // Sorted by ranks, so that any two ranks meet their common groups in one order.
  std::vector<SharedHoldings> shared;
};

// Every piece of the parameters, whole.
std::vector<Holding> holdings_of(const std::vector<Parameter>& parameters);

// Vectors are not cut. Nor is a matrix of which tensor ranks hold slices that overlap without being equal, as
// copied KV heads may: the copies' gradients could not then be summed within each replica.
Sharding find_sharding(const ModelSpec& model, const Partition& partition, Coordinate at);

// Of the holdings that all replicas have, those that one of them owns. Each goes to the replica with the
// least so far.
std::vector<Holding> share_of_replica(const std::vector<Holding>& holdings, int replicas, int replica);

// What a checkpoint has of them: a weight and two moments for each element, in float32.
int64_t snapshot_bytes(std::span<const Holding> holdings);

Ownership find_ownership(const ModelSpec& model, const Partition& partition, int rank);

}  // namespace kerf
