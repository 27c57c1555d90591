#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace kerf {

// Deals an endless sequence of turns to sources by their weights, with no table. The sources are halved again
// and again, and each split deals its turns as evenly as whole numbers allow. So after any number of turns a
// source is within half a turn a split of its share: five turns among 1,024 sources. This order is part of a
// run's format.
class Blend {
 public:
  struct Turn {
    size_t source = 0;
    int64_t earlier = 0;  // turns of the same source
  };

  // None is negative, and one at least is positive.
  explicit Blend(std::span<const double> weights);

  size_t sources() const { return sums_.size() - 1; }
  double share_of(size_t source) const;
  Turn turn(int64_t number) const;
  // How many of the first `turns` are that source's.
  int64_t count(size_t source, int64_t turns) const;
  // Equal for weights in the same proportions.
  uint64_t checksum() const;

 private:
  // Of the first `turns` of the sources from `begin` to `end`, those that go to the ones before `middle`.
  int64_t count_before(size_t begin, size_t middle, size_t end, int64_t turns) const;

  std::vector<uint64_t> sums_{0};  // of the weights before each source, and of all, as whole numbers
};

}  // namespace kerf
