#pragma once

#include <map>

#include "model/graph/ops/collectives.h"
#include "model/state/ownership.h"
#include "parallel/transport.h"

namespace kerf {

// The groups that a rank talks in. All ranks construct this together.
class Groups {
 public:
  // By default, those of a rank that is alone.
  explicit Groups(Transport& transport, const Mesh& mesh = {}, Coordinate at = {},
                  std::span<const SharedHoldings> shared = {},
                  const std::array<std::vector<int>, 2>& muon_teams = {}) {
    std::map<std::pair<std::vector<int>, Traffic>, Group> joined;  // axes often have the same ranks
    for (const Axis axis : kAxes) {
      const std::pair key{mesh.group(axis, at),
                          axis == Axis::pipeline ? Traffic::transfers : Traffic::collectives};
      if (!joined.contains(key)) joined[key] = transport.join(key.first, key.second);
      axes_.push_back(joined[key]);
    }
    everyone_ = transport.join(mesh.all_ranks(), Traffic::scalars);
    for (const SharedHoldings& holdings : shared) holders_.push_back(transport.join(holdings.ranks));
    for (const std::vector<int>& team : muon_teams)
      muon_teams_.push_back(team.size() > 1 ? transport.join(team, Traffic::transfers) : Group{});
  }

  Group along(Axis axis) const { return axes_[static_cast<size_t>(axis)]; }
  Group of(const Peers& peers) const {
    return peers.holders < 0 ? along(peers.axis) : holders_.at(peers.holders);
  }
  Group everyone() const { return everyone_; }
  Group muon_team(bool is_spread) const { return muon_teams_.at(is_spread ? 1 : 0); }

 private:
  std::vector<Group> axes_;
  Group everyone_{};
  std::vector<Group> muon_teams_;  // the second is that of spread experts
  std::vector<Group> holders_;
};

}  // namespace kerf
