#include "coordinator/setup/cores.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

namespace kerf {
namespace {

// By host, then CPU: how many ranks may run there.
std::map<std::string, std::map<int, int>> count_users(const proto::Cluster& cluster) {
  std::map<std::string, std::map<int, int>> users;
  for (const proto::RankResources& rank : cluster.ranks()) {
    for (const int cpu : rank.cpus()) ++users[rank.host()][cpu];
  }
  return users;
}

}  // namespace

std::vector<int> share_cores(const proto::Cluster& cluster) {
  auto users = count_users(cluster);
  std::map<std::string, int> ranks_on;
  for (const proto::RankResources& rank : cluster.ranks()) ++ranks_on[rank.host()];
  std::vector<int> threads;
  for (const proto::RankResources& rank : cluster.ranks()) {
    double cpus = 0;
    for (const int cpu : rank.cpus()) cpus += 1.0 / users[rank.host()][cpu];
    if (rank.has_host_cpu_quota()) cpus = std::min(cpus, rank.host_cpu_quota() / ranks_on[rank.host()]);
    threads.push_back(std::max(1, static_cast<int>(cpus + 1e-6)));  // so that three thirds make one
  }
  return threads;
}

int threads_of_coordinator(const proto::Cluster& cluster) {
  proto::Cluster alone;
  *alone.add_ranks() = cluster.ranks(0);
  return share_cores(alone).front();
}

std::optional<std::string> idle_cores_note(const proto::Cluster& cluster) {
  auto users = count_users(cluster);
  for (const proto::RankResources& rank : cluster.ranks()) {
    const int64_t used = std::ssize(users[rank.host()]);
    if (2 * used > rank.host_cpus()) continue;
    return fmt::format(
        "the ranks on {} are bound to {} of its {} CPUs; `mpirun --bind-to none` lets them use all, and "
        "under Slurm --cpus-per-task gives them more",
        rank.host(), used, rank.host_cpus());
  }
  return std::nullopt;
}

}  // namespace kerf
