#pragma once

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>
#include <optional>

#include "parallel/transport.h"

// What NCCL may take of a GPU. The transport, the matmuls and the planner all go by this, so it needs no
// CUDA.
namespace kerf {

// NCCL_MAX_CTAS and NCCL_MIN_NCHANNELS, which override what a communicator is told, as NCCL reads them; or 0.
inline std::array<int, 2> nccl_sm_overrides() {
  constexpr int64_t kMostChannels = 64;
  const auto read = [&](const char* name) {
    const char* text = std::getenv(name);
    return static_cast<int>(
        std::clamp<int64_t>(text != nullptr ? std::strtoll(text, nullptr, 0) : 0, 0, kMostChannels));
  };
  return {read("NCCL_MAX_CTAS"), read("NCCL_MIN_NCHANNELS")};
}

// A communicator's kernels have at most this many blocks, each of which fills an SM. A send holds its SMs
// until the receive starts, and so gets few. A group that spans hosts, with at least `ranks_a_host` on each,
// needs only enough for those ranks' network cards.
inline int nccl_sms(Traffic traffic, std::optional<int> ranks_a_host = {}) {
  int sms = traffic == Traffic::transfers && ranks_a_host != 1 ? 4 : 2;
  if (traffic == Traffic::collectives) sms = 4 * std::min(4, ranks_a_host.value_or(4));
  const auto [most, least] = nccl_sm_overrides();
  return std::max(most > 0 ? most : sms, least);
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
