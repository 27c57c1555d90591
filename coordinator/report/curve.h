#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace kerf {

// A value over the steps, in bounded memory. Each step has a bin of its own until there are too many; then
// bins span 2, 4, 8 ... steps. A bin keeps its extremes, so no spike is averaged away.
class Curve {
 public:
  static constexpr size_t kMostBins = 1500;

  struct Bin {
    int64_t first = 0;  // steps, inclusive
    int64_t last = 0;
    int64_t count = 0;
    int64_t finite = 0;  // the rest is of these values alone
    double mean = 0;
    double low = 0;
    double high = 0;

    void absorb(const Bin& later);
  };

  // Steps must rise, and not be negative.
  void add(int64_t step, double value);

  const std::vector<Bin>& bins() const { return bins_; }
  int64_t count() const { return count_; }
  double latest() const { return latest_; }

 private:
  void append(const Bin& bin);

  std::vector<Bin> bins_;
  int width_bits_ = 0;
  int64_t count_ = 0;
  double latest_ = 0;
};

}  // namespace kerf
