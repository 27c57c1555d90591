#pragma once

#include <deque>
#include <optional>

namespace kerf {

// Finds losses that stand far above the recent ones.
class SpikeFinder {
 public:
  // If this loss is a spike, gives the recent median.
  std::optional<double> add(double loss);

 private:
  std::deque<double> recent_;
};

}  // namespace kerf
