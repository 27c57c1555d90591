#pragma once

#include <cmath>
#include <optional>

#include "coordinator/planner/estimator.h"

namespace kerf {

struct Ranking {
  std::vector<Arrangement> best;       // the winner, if any fits; then the best of some other kinds
  std::optional<Arrangement> too_big;  // one that looked faster than the winner
  int64_t layouts = 0;                 // that were weighed
};

// A step's time, made a little longer for each thing that sets a layout apart from the plainest and smallest.
// Predictions that close cannot be told apart, and the search takes the least of this.
double score_of(const Estimator& estimator, const Layout& layout, double seconds);

double score_of(Estimator& estimator, const Arrangement& arrangement);

// Of the layouts that the config's pins allow, and that fit the room. It is empty if none scores below
// `score_to_beat`.
Ranking rank_layouts(Estimator& estimator, Room room, double score_to_beat = HUGE_VAL);

}  // namespace kerf
