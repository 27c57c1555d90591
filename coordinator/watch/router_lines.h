#pragma once

#include <map>

#include "coordinator/display/table.h"
#include "proto/plan.pb.h"

namespace kerf {

// What the log says of the routers: each layer's load now and then, and a collapse that lasts.
class RouterLines {
 public:
  explicit RouterLines(const proto::Job& job) : job_(job) {}

  Lines add(const proto::StepReport& row);
  int collapsed() const;  // now

 private:
  struct Streak {
    bool is_collapsed = false;  // as the log has it
    int against = 0;            // steps in a row that say otherwise
  };

  const proto::Job& job_;
  std::map<int, Streak> streaks_;  // by layer
};

}  // namespace kerf
