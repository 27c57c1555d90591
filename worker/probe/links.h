#pragma once

#include <span>
#include <vector>

#include "proto/cluster.pb.h"
#include "worker/backend/backend.h"

namespace kerf {

// The ranks that one exchanges with while a link is timed.
struct LinkPartners {
  std::vector<int> ranks;  // itself included, and alone if it has no partner
  // The fullest host's ranks for each of them that has a partner, and so loads the link.
  double crowding = 1;
};

// `hosts` has the ranks of each. A host is matched with the one half the job away, which is likely on another
// switch, and an odd one joins the first pair. There the nth ranks of each host are partners.
LinkPartners partners_between_hosts(std::span<const Range> hosts, int rank);

// Sets the links that the job has. Every rank calls this, with the bytes that its messages may take.
void measure_links(const World& world, const Backend& backend, const proto::Config& config,
                   int64_t memory_bytes, proto::Cluster& cluster);

// The link inside a host of that many ranks with no MPI: threads all-reduce through the window that ranks
// would use.
proto::Link measure_link_between_threads(int members);

}  // namespace kerf
