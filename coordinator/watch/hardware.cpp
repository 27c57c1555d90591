#include "coordinator/watch/hardware.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "coordinator/display/table.h"
#include "coordinator/planner/known_clusters.h"
#include "core/units.h"
#include "model/stage.h"

namespace kerf {
namespace {

// Ranks may share one.
std::map<std::string, proto::Gpu> cards_of(const proto::Cluster& cluster) {
  std::map<std::string, proto::Gpu> cards;
  for (const proto::RankResources& rank : cluster.ranks()) cards[rank.host() + rank.gpu().id()] = rank.gpu();
  return cards;
}

int64_t count_cpus(const proto::Cluster& cluster) {
  std::set<std::pair<std::string, int>> cpus;
  for (const proto::RankResources& rank : cluster.ranks()) {
    for (const int cpu : rank.cpus()) cpus.emplace(rank.host(), cpu);
  }
  return std::ssize(cpus);
}

}  // namespace

std::string describe_hardware(const proto::Cluster& cluster, const proto::Config& config) {
  std::map<std::string, int64_t> memory;  // by host
  for (const proto::RankResources& rank : cluster.ranks()) memory[rank.host()] = rank.host_memory_bytes();
  int64_t bytes = 0;
  for (const auto& [host, own] : memory) bytes += own;
  Row parts{counted(count_cpus(cluster), "CPU"), format_bytes(bytes) + " of memory"};
  if (is_on_gpus(config)) {
    std::map<std::string, int> kinds;
    for (const auto& [id, gpu] : cards_of(cluster)) ++kinds[gpu.name()];
    for (const auto& [name, count] : kinds) parts.push_back(fmt::format("{} x {}", count, name));
  }
  return fmt::format("hosts   {}: {}",
                     std::ssize(memory) == 1 ? memory.begin()->first : counted(std::ssize(memory), "host"),
                     fmt::join(parts, ", "));
}

std::optional<Peak> find_peak(const proto::Cluster& cluster, const proto::Job& job,
                              std::optional<double> cpu_peak) {
  const proto::Config& config = job.config();
  if (config.log().has_peak_flops())
    return Peak{config.log().peak_flops() * cluster.ranks_size(), "by log.peak_flops"};
  if (!is_on_gpus(config)) {
    if (!cpu_peak) return std::nullopt;
    // Each thread was timed as if it had a CPU to itself.
    const double threads = std::accumulate(job.plan().threads().begin(), job.plan().threads().end(), 0.0);
    return Peak{*cpu_peak * std::min(1.0, static_cast<double>(count_cpus(cluster)) / threads),
                "measured in float32"};
  }
  Peak peak{.basis = "as published"};
  for (const auto& [id, gpu] : cards_of(cluster)) {
    const std::optional<double> flops = published_flops(gpu.name(), config.train().dtype());
    if (!flops) return std::nullopt;
    peak.flops += *flops;
  }
  return peak;
}

std::string describe_peak(const std::optional<Peak>& peak) {
  if (!peak) return "peak    not known for this GPU; log.peak_flops gives it";
  const bool is_large = peak->flops >= 1e13;
  return fmt::format("peak    {:.0f} {}FLOP/s, {}", peak->flops / (is_large ? 1e12 : 1e9),
                     is_large ? 'T' : 'G', peak->basis);
}

}  // namespace kerf
