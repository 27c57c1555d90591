#pragma once

#include <array>
#include <map>
#include <string>
#include <vector>

#include "proto/cluster.pb.h"
#include "proto/plan.pb.h"
#include "proto/report.pb.h"

namespace kerf {

// Names the ranks that steadily compute for longer than their work explains. A rank is held against the
// median of its stage; or, if it has a stage to itself, of all stages, each in proportion to the plan.
class SlowRanks {
 public:
  SlowRanks(const proto::Job& job, const proto::Cluster& cluster);

  // Gives lines for the log.
  std::vector<std::string> add(const proto::AccountsReport& report);

 private:
  struct Rank {
    std::string host;
    double planned = 1;  // seconds, for a stage of a pure pipeline
    double samples_a_thread = 1;
    // Its heads, KV heads, feed-forward columns and vocabulary; and with Muon, its planned time.
    std::array<double, 5> loads{};
    double named_ratio = 0;  // 0 unless the log has it as slow
    int slow_steps = 0;      // these three are of the current window
    int normal_steps = 0;
    double slow_ratios = 0;
  };

  void compare(const proto::AccountsReport& report, std::vector<int> group);
  std::vector<std::string> close_window();

  std::vector<Rank> ranks_;
  bool by_plan_;
  std::map<std::pair<int, int>, std::vector<int>> peers_;  // the ranks that are compared with each other
  double margin_;
  int reports_ = 0;
  int steps_ = 0;
  double seconds_ = 0;
};

}  // namespace kerf
