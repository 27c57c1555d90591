#pragma once

#include <optional>
#include <vector>

#include "coordinator/planner/speeds.h"
#include "parallel/mesh.h"

namespace kerf {

// What an exchange among some ranks takes. The default costs nothing, as a group of one does.
struct Wire {
  double latency_seconds = 0;  // of a transfer, a reduce-scatter or an all-gather; an all-reduce has two
  double seconds_a_byte = 0;   // that is transferred, or all-reduced
  double busy_share = 0;
  double matmul_stretch = 0;  // for those issued between an exchange's start and its wait

  double seconds_for(double bytes, int phases = 1) const {
    return phases * latency_seconds + bytes * seconds_a_byte;
  }
};

// Those of the collectives inside a layer.
struct LayerWires {
  Wire tensor;
  Wire context;
  Wire expert;
};

// The slowest wire of each of a mesh's kinds of group.
struct Wiring {
  Wire data;
  Wire shard;
  Wire replicate;
  // The same three among the ranks that have the same experts.
  Wire expert_data;
  Wire expert_shard;
  Wire expert_replicate;
  Wire ends;  // an all-reduce between the first stage and the last
  Wire everyone;
  std::vector<Wire> onward;      // from each pipeline rank to the next, and from the last to the first
  std::vector<double> slowness;  // of each pipeline rank's slowest

  // For an axis that weights and gradients travel on, other than the tensor's.
  const Wire& along(Axis axis) const;
};

// A cluster's hosts. A mesh with more ranks than the cluster has finds further hosts like them.
class Network {
 public:
  Network(const proto::Cluster& cluster, Speeds speeds);

  const Speeds& speeds() const { return speeds_; }
  Wire tensor_wire(int degree) const;
  LayerWires layer_wires(const Mesh& mesh) const;
  int ranks_on_first_host() const;
  Wiring wiring_of(const Mesh& mesh) const;
  // Of all groups of `members` ranks that lie `stride` apart in the first `ranks`; none if each is on one
  // host.
  std::optional<int> fewest_on_a_host(int ranks, int members, int stride) const;

 private:
  int64_t host_of(int rank) const;
  // With the price of the SMs that NCCL claims for it. A rank sends that share of an exchange's bytes.
  Wire sharing_sms(Wire wire, int claimed, double sent_share) const;
  // For collectives among `members` ranks that lie `stride` apart, in all such groups of the first `ranks`.
  Wire group_wire(int ranks, int members, int stride) const;

  Speeds speeds_;
  std::vector<int> hosts_;  // by rank
};

// Whether some tensor group has ranks on several hosts.
bool tensor_groups_span_hosts(int tensor, const proto::Cluster& cluster);

}  // namespace kerf
