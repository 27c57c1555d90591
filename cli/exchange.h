#pragma once

#include "coordinator/planner/layout.h"
#include "coordinator/setup/backend_choice.h"
#include "coordinator/setup/cores.h"
#include "parallel/mpi/world.h"
#include "proto/plan.pb.h"
#include "worker/probe/probe.h"

// The coordinator and the workers meet only in the commands, and exchange only messages. Every rank calls
// these, and rank 0's argument is the one that counts.
namespace kerf {

template <class Message>
Message broadcast(const World& world, Message message) {
  ensure(message.ParseFromString(world.broadcast(message.SerializeAsString())),
         "a broadcast {} is unreadable", message.GetTypeName());
  return message;
}

// Whole only on rank 0. Nothing is timed.
inline proto::Cluster gather_cluster(const World& world, const proto::Config& asked) {
  const bool wants_gpu =
      world.broadcast(asked.train().device() == proto::DEVICE_CPU ? "cpu" : "gpu") == "gpu";

  proto::Cluster cluster;
  const proto::RankResources own = probe_resources(world.rank_on_host(), wants_gpu);
  for (const std::string& resources : world.gather(own.SerializeAsString())) {
    ensure(cluster.add_ranks()->ParseFromString(resources), "a rank's resources are unreadable");
  }
  return cluster;
}

// The back end and the threads that the run will have, for the probe.
inline proto::Job probing_job(const proto::Config& asked, const proto::Cluster& cluster) {
  proto::Job job;
  *job.mutable_config() = choose_backend(asked, cluster).config;
  choose_instruction_set(*job.mutable_config(), cluster);
  for (const int threads : share_cores(cluster))
    job.mutable_plan()->add_threads(asked.train().has_threads() ? asked.train().threads() : threads);
  return job;
}

// Adds throughputs and links to what gather_cluster gave, unless the run is pinned.
inline void measure_unless_pinned(const World& world, const proto::Config& asked, proto::Cluster& cluster) {
  proto::Job job;
  world.together([&] {
    if (world.rank() == 0 && !is_pinned(asked.parallel())) job = probing_job(asked, cluster);
  });
  job = broadcast(world, job);
  if (job.has_config()) measure_cluster(world, job, cluster);
}

// In one process: the cluster that `mpirun --bind-to none -np RANKS` would find on this machine.
inline proto::Cluster probe_this_machine(int ranks, const proto::Config& asked) {
  proto::Cluster cluster = resources_of_this_machine(ranks, asked.train().device() != proto::DEVICE_CPU);
  if (!is_pinned(asked.parallel())) measure_this_machine(probing_job(asked, cluster), cluster);
  return cluster;
}

}  // namespace kerf
