#pragma once

#include <algorithm>
#include <cstdlib>
#include <map>
#include <optional>

#include "parallel/transport.h"

// What NCCL may take of a GPU. The transport, the matmuls and the planner all go by this, so it needs no
// CUDA.
namespace kerf {

// A communicator's kernels have at most this many blocks, each of which fills an SM. A send holds its SMs
// until the receive starts, and so gets few. A group that spans hosts, with at least `ranks_a_host` on each,
// needs only enough for those ranks' network cards.
inline int nccl_sms(Traffic traffic, std::optional<int> ranks_a_host = {}) {
  constexpr int64_t kMostChannels = 64;
  // This overrides what a communicator is told.
  const char* given = std::getenv("NCCL_MAX_CTAS");
  if (const int64_t count = given != nullptr ? std::strtoll(given, nullptr, 0) : 0; count > 0)
    return static_cast<int>(std::min(count, kMostChannels));
  if (traffic == Traffic::collectives) return 4 * std::min(4, ranks_a_host.value_or(4));
  return traffic == Traffic::transfers && ranks_a_host != 1 ? 4 : 2;
}

struct RankPlace {
  int rank = 0;
  std::vector<int> hosts;  // a number for each rank's

  // Of a group that spans hosts.
  std::optional<int> fewest_on_a_host(const std::vector<int>& group) const {
    std::map<int, int> members;
    for (const int member : group) ++members[hosts.at(member)];
    if (members.size() == 1) return std::nullopt;
    return std::ranges::min_element(members, {}, [](const auto& host) { return host.second; })->second;
  }
};

// Its buffers grow with its blocks. This gives 1 GiB for 16, where users report 0.5 to 1.6 GB.
inline int64_t nccl_bytes(Traffic traffic, std::optional<int> ranks_a_host = {}) {
  return int64_t{nccl_sms(traffic, ranks_a_host)} * (64 << 20);
}

// Of the time of an exchange on the most SMs, what is lost to its memory traffic and to kernels that do not
// leave it its SMs.
inline constexpr double kNcclBusyShare = 0.1;

// What a matmul plans for while exchanges that claim that many SMs are under way.
constexpr int sms_left(int sm_count, int claimed) {
  return std::max(sm_count - claimed, (sm_count + 1) / 2);
}

// For tests alone: NCCL then takes each process for a host of its own, and so lets ranks share a card.
inline bool nccl_may_share_a_gpu() {
  const char* text = std::getenv("KERF_TEST_NCCL_ON_ONE_GPU");
  return text != nullptr && *text == '1';
}

// Sets what NCCL takes only from the environment, unless the user has. It must precede any other thread.
void set_nccl_variables();

}  // namespace kerf
