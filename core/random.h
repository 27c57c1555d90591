#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace kerf {

// Counter-based random numbers: each is a pure function of seed, site, step and index. A rank can so draw any
// element of a tensor, or any sample of an epoch, without drawing those before it.
class Random {
 public:
  Random(uint64_t seed, std::string_view site, uint64_t step = 0);

  uint64_t bits(uint64_t index) const;
  float normal(uint64_t index) const;
  // The same, for consecutive indices. It has the same bits on any CPU.
  void fill_normal(uint64_t first, std::span<float> out) const;
  // Where a random permutation of 0..count sends `index`.
  int64_t permute(int64_t index, int64_t count) const;

 private:
  uint64_t key_;
};

}  // namespace kerf
