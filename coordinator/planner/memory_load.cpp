#include "coordinator/planner/memory_load.h"

#include <fmt/core.h>

#include <algorithm>

namespace kerf {
namespace {

Memory memory_of(const proto::RankResources& rank, bool on_gpus) {
  if (!on_gpus) {
    const int64_t total = std::max<int64_t>(1, rank.host_memory_bytes());
    return {rank.host(), total, total, total - total / 5};
  }
  // What is kept back is for the libraries' code and workspaces.
  const proto::Gpu& gpu = rank.gpu();
  const int64_t total = std::max<int64_t>(1, gpu.memory_bytes());
  const int64_t available = std::max<int64_t>(1, gpu.free_bytes() - total / 32);
  return {fmt::format("the {} on {}", gpu.name(), rank.host()), total, available,
          std::min(available, total - total / 12)};
}

}  // namespace

Memories::Memories(const proto::Cluster& cluster, bool on_gpus) {
  std::map<std::pair<std::string, std::string>, size_t> indices;
  for (const proto::RankResources& rank : cluster.ranks()) {
    const auto [entry, is_new] =
        indices.try_emplace({rank.host(), on_gpus ? rank.gpu().id() : ""}, memories_.size());
    if (is_new) memories_.push_back(memory_of(rank, on_gpus));
    memory_of_rank_.push_back(entry->second);
  }
  largest_.available = std::ranges::max(memories_, {}, &Memory::available).available;
  largest_.comfortable = std::ranges::max(memories_, {}, &Memory::comfortable).comfortable;
}

double Memories::bytes_a_rank(int ranks, Room room) {
  const auto [entry, is_new] = bytes_a_rank_.try_emplace({ranks, room});
  if (!is_new) return entry->second;
  // Memories are numbered as they are first used.
  const auto rest = std::span(memory_of_rank_).first(ranks % memory_of_rank_.size());
  const size_t used_by_rest = rest.empty() ? 0 : std::ranges::max(rest) + 1;
  double bytes = 0;
  for (size_t index = 0; index < memories_.size(); ++index) {
    const size_t copies = ranks / memory_of_rank_.size() + (index < used_by_rest ? 1 : 0);
    bytes += static_cast<double>(copies) * static_cast<double>(memories_[index].limit(room));
  }
  return entry->second = bytes / ranks;
}

const std::set<Memories::Users>& Memories::distinct_users(const Mesh& mesh) {
  std::set<Users>& users = users_[{mesh.size(), mesh.pipeline}];
  if (!users.empty()) return users;
  const size_t period = memory_of_rank_.size();
  std::vector<std::vector<int>> stages((mesh.size() / period + 1) * memories_.size());
  for (int rank = 0; rank < mesh.size(); ++rank)
    stages[rank / period * memories_.size() + memory_of_rank_[rank % period]].push_back(
        mesh.coordinate_of(rank).stage);
  std::set<std::tuple<int64_t, int64_t, std::vector<int>>> seen;
  for (size_t index = 0; index < stages.size(); ++index) {
    const Memory& memory = memories_[index % memories_.size()];
    if (seen.emplace(memory.available, memory.comfortable, stages[index]).second)
      users.emplace(index % memories_.size(), stages[index]);
  }
  return users;
}

std::vector<double> Memories::rooms_of(const Mesh& mesh) {
  std::vector rooms(mesh.pipeline, static_cast<double>(largest_.available));
  for (const auto& [index, stages] : distinct_users(mesh)) {
    for (const int stage : stages)
      rooms[stage] = std::min(
          rooms[stage], static_cast<double>(memories_[index].available) / static_cast<double>(stages.size()));
  }
  const double most = std::ranges::max(rooms);
  for (double& room : rooms) room /= most;
  return rooms;
}

MemoryLoad Memories::fullest(const Mesh& mesh, std::span<const int64_t> needs, Room room, int64_t more) {
  MemoryLoad fullest{&memories_.front()};
  for (const auto& [index, stages] : distinct_users(mesh)) {
    MemoryLoad load{&memories_[index], index == 0 ? more : 0};
    for (const int stage : stages) load.needed += needs[stage];
    if (load.share_of(room) > fullest.share_of(room)) fullest = load;
  }
  return fullest;
}

}  // namespace kerf
