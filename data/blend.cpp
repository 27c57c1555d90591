#include "data/blend.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/checksum.h"
#include "core/error.h"

namespace kerf {

Blend::Blend(std::span<const double> weights) {
  // Coarse enough that 0.3 and 0.7 give the same numbers as 3 and 7.
  constexpr double kWhole = 0x1p40;
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  ensure(total > 0, "a blend has no weight");
  for (const double weight : weights)
    sums_.push_back(sums_.back() + (weight > 0 ? std::max(1LL, std::llround(weight / total * kWhole)) : 0));
}

double Blend::share_of(size_t source) const {
  return static_cast<double>(sums_[source + 1] - sums_[source]) / static_cast<double>(sums_.back());
}

int64_t Blend::count_before(size_t begin, size_t middle, size_t end, int64_t turns) const {
  const uint64_t all = sums_[end] - sums_[begin];
  if (all == 0) return 0;
  return static_cast<int64_t>((static_cast<__uint128_t>(turns) * (sums_[middle] - sums_[begin]) + all / 2) /
                              all);
}

Blend::Turn Blend::turn(int64_t number) const {
  size_t begin = 0;
  for (size_t end = sources(); end - begin > 1;) {
    const size_t middle = std::midpoint(begin, end);
    const int64_t before = count_before(begin, middle, end, number);
    const bool is_before = count_before(begin, middle, end, number + 1) > before;
    (is_before ? end : begin) = middle;
    number = is_before ? before : number - before;
  }
  return {begin, number};
}

int64_t Blend::count(size_t source, int64_t turns) const {
  for (size_t begin = 0, end = sources(); end - begin > 1;) {
    const size_t middle = std::midpoint(begin, end);
    const int64_t before = count_before(begin, middle, end, turns);
    (source < middle ? end : begin) = middle;
    turns = source < middle ? before : turns - before;
  }
  return turns;
}

uint64_t Blend::checksum() const {
  return checksum_of(sums_);
}

}  // namespace kerf
