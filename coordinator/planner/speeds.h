#pragma once

#include <string>
#include <vector>

#include "model/graph/node.h"
#include "proto/cluster.pb.h"

namespace kerf {

// How fast a cluster's ranks and links are, with nominal figures for those that it lacks.
struct Speeds {
  proto::KernelThroughput throughput;  // of a typical rank
  std::vector<double> slowness;        // by rank: how much longer it takes, which is 1 unless it stands out
  proto::Link inside_hosts;
  proto::Link between_hosts;
  bool on_gpus = false;
  bool has_cudnn = false;
  int shared_sms = 0;     // of a GPU, where NCCL takes some of them
  bool measured = false;  // all of that, on these very ranks
  std::string basis;

  double seconds_for(KernelKind kind, const Cost& cost) const;
  double seconds_to_update(double bytes) const;
};

// One a rank.
std::vector<int> threads_of(const proto::Config& config, const proto::Cluster& cluster);

Speeds speeds_of(const proto::Config& config, const proto::Cluster& cluster);

// The cluster as a pinned run sees it: its hosts, cores and memory, and nothing that was timed.
proto::Cluster without_speeds(proto::Cluster cluster);

// How many times as long things take.
struct Slowdown {
  double kernels = 1;
  double links = 1;
};
// The cluster with the speeds that a job has on it written out, and slowed by that.
proto::Cluster slowed(const proto::Config& config, proto::Cluster cluster, Slowdown slowdown);

// A line for each host that has a rank which was measured to be much slower than the others.
std::vector<std::string> slow_host_notes(const proto::Config& config, const proto::Cluster& cluster);

}  // namespace kerf
