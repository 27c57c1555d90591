#include "coordinator/planner/wiring.h"

#include <algorithm>
#include <cmath>

#include "parallel/nccl_terms.h"

namespace kerf {

const Wire& Wiring::along(Axis axis) const {
  switch (axis) {
    case Axis::data: return data;
    case Axis::shard: return shard;
    case Axis::replicate: return replicate;
    case Axis::expert_data: return expert_data;
    case Axis::expert_shard: return expert_shard;
    case Axis::expert_replicate: return expert_replicate;
    default: return ends;
  }
}

Network::Network(const proto::Cluster& cluster, Speeds speeds) : speeds_(std::move(speeds)), hosts_{0} {
  for (int rank = 1; rank < cluster.ranks_size(); ++rank)
    hosts_.push_back(hosts_.back() + (cluster.ranks(rank).host() == cluster.ranks(rank - 1).host() ? 0 : 1));
}

int64_t Network::host_of(int rank) const {
  return rank / std::ssize(hosts_) * (hosts_.back() + 1) + hosts_[rank % hosts_.size()];
}

std::optional<int> Network::fewest_on_a_host(int ranks, int members, int stride) const {
  int fewest_together = members;
  for (int block = 0; block + members * stride <= ranks; block += members * stride) {
    for (int first = block; first < block + stride; ++first) {
      for (int member = 1, begin = 0; member <= members; ++member) {
        if (member < members && host_of(first + member * stride) == host_of(first + begin * stride)) continue;
        fewest_together = std::min(fewest_together, member - std::exchange(begin, member));
      }
    }
  }
  return fewest_together == members ? std::nullopt : std::optional(fewest_together);
}

// Large matmuls are held back by power, which goes with the SMs times the cube of their clock. So fewer SMs
// run somewhat faster.
Wire Network::sharing_sms(Wire wire, int claimed, double sent_share) const {
  const int all = speeds_.shared_sms;
  if (all == 0) return wire;
  wire.matmul_stretch = std::pow(static_cast<double>(all) / sms_left(all, claimed), 2.0 / 3) - 1;
  wire.busy_share *= static_cast<double>(claimed) / nccl_sms(Traffic::collectives);
  // As much as makes 16 fill an H100's NVLink. A measured bandwidth has this in it already.
  constexpr double kBytesPerSecondAnSm = 22.5e9;
  if (!speeds_.measured)
    wire.seconds_a_byte = std::max(wire.seconds_a_byte, sent_share / (claimed * kBytesPerSecondAnSm));
  return wire;
}

Wire Network::group_wire(int ranks, int members, int stride) const {
  if (members == 1) return {};
  const std::optional<int> together = fewest_on_a_host(ranks, members, stride);
  const proto::Link& link = together ? speeds_.between_hosts : speeds_.inside_hosts;
  double bandwidth = link.collective_bytes_per_second();
  // A ring leaves each host once, with the network shares of all its members there.
  if (together.value_or(1) > 1)
    bandwidth =
        std::min(together.value_or(1) * bandwidth, speeds_.inside_hosts.collective_bytes_per_second());
  const double sent_share = 2.0 * (members - 1) / members;
  return sharing_sms(
      {link.latency_seconds() * std::ceil(std::log2(members)), sent_share / bandwidth, link.busy_share()},
      nccl_sms(Traffic::collectives, together), sent_share);
}

Wire Network::tensor_wire(int degree) const {
  return group_wire(std::max(degree, static_cast<int>(hosts_.size())), degree, 1);
}

LayerWires Network::layer_wires(const Mesh& mesh) const {
  const int ranks =
      std::max(mesh.tensor * std::max(mesh.context, mesh.expert), static_cast<int>(hosts_.size()));
  return {tensor_wire(mesh.tensor), group_wire(ranks, mesh.context, mesh.tensor),
          group_wire(ranks, mesh.expert, mesh.tensor)};
}

int Network::ranks_on_first_host() const {
  return static_cast<int>(std::ranges::upper_bound(hosts_, 0) - hosts_.begin());
}

Wiring Network::wiring_of(const Mesh& mesh) const {
  const int ranks = mesh.size();
  const int block = ranks / mesh.pipeline;
  const auto along = [&](Axis axis) { return group_wire(ranks, mesh.degree(axis), mesh.stride(axis)); };
  Wiring wiring{
      .data = along(Axis::data), .shard = along(Axis::shard), .everyone = group_wire(ranks, ranks, 1)};
  wiring.replicate = mesh.weight_shards == 1 ? wiring.data : along(Axis::replicate);
  wiring.expert_data = mesh.expert == 1 ? wiring.data : along(Axis::expert_data);
  wiring.expert_shard = mesh.expert == 1 ? wiring.shard : along(Axis::expert_shard);
  wiring.expert_replicate = mesh.expert == 1 ? wiring.replicate : along(Axis::expert_replicate);
  const int sms = nccl_sms(Traffic::transfers, fewest_on_a_host(ranks, mesh.pipeline, block));
  for (int stage = 0; stage < mesh.pipeline; ++stage) {
    const int next = (stage + 1) % mesh.pipeline;
    bool leaves_host = false;
    double slowness = 1;
    for (int index = 0; index < block; ++index) {
      const int rank = stage * block + index;
      leaves_host = leaves_host || host_of(rank) != host_of(next * block + index);
      slowness = std::max(slowness, speeds_.slowness[rank % hosts_.size()]);
    }
    const proto::Link& link = leaves_host ? speeds_.between_hosts : speeds_.inside_hosts;
    wiring.onward.push_back(
        sharing_sms({link.latency_seconds(), 1 / link.bytes_per_second(), link.busy_share()}, sms, 1));
    wiring.slowness.push_back(slowness);
    if (next == 0 && stage > 0)
      wiring.ends = {link.latency_seconds(), 1 / link.collective_bytes_per_second(), link.busy_share()};
  }
  return wiring;
}

bool tensor_groups_span_hosts(int tensor, const proto::Cluster& cluster) {
  for (int rank = 0; rank < cluster.ranks_size(); ++rank) {
    if (cluster.ranks(rank).host() != cluster.ranks(rank - rank % tensor).host()) return true;
  }
  return false;
}

}  // namespace kerf
