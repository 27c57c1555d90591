#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "parallel/mesh.h"
#include "proto/cluster.pb.h"

namespace kerf {

// How much of a memory a plan may take. `comfortable` leaves room for data and other programs; it goes by the
// total, so that plans do not change from launch to launch.
enum class Room : uint8_t { comfortable, all };

// A host's memory, or a GPU's.
struct Memory {
  std::string place;
  int64_t total = 1;
  int64_t available = 1;
  int64_t comfortable = 1;

  int64_t limit(Room room) const { return room == Room::all ? available : comfortable; }
};

struct MemoryLoad {
  const Memory* memory = nullptr;
  int64_t needed = 0;

  double share_of(Room room) const {
    return static_cast<double>(needed) / static_cast<double>(memory->limit(room));
  }
};

// The memories of a cluster, and which ranks share each. A mesh with more ranks than the cluster has finds
// further hosts like them.
class Memories {
 public:
  Memories(const proto::Cluster& cluster, bool on_gpus);

  int64_t largest(Room room) const { return largest_.limit(room); }
  // No mesh fits whose mean rank needs more.
  double bytes_a_rank(int ranks, Room room);
  // The least that a rank at each place in the pipeline has to itself, as a share of the most.
  std::vector<double> rooms_of(const Mesh& mesh);
  // Given what each pipeline rank needs, and what the first rank of all needs more.
  MemoryLoad fullest(const Mesh& mesh, std::span<const int64_t> needs, Room room, int64_t more = 0);

 private:
  // A memory's index, and the pipeline rank of each of its users.
  using Users = std::pair<size_t, std::vector<int>>;

  const std::set<Users>& distinct_users(const Mesh& mesh);

  std::vector<Memory> memories_;
  Memory largest_;
  std::vector<size_t> memory_of_rank_;
  std::map<std::pair<int, int>, std::set<Users>> users_;  // by ranks and pipeline degree
  std::map<std::pair<int, Room>, double> bytes_a_rank_;
};

}  // namespace kerf
