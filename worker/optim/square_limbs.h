#pragma once

#include <algorithm>
#include <array>
#include <bit>

#include "model/graph/leaves.h"

namespace kerf {

// The gradient's squares span too many powers of two for one grid. So each is cut into limbs: its nearest
// multiple of the first unit, that of the rest on a finer one, and so on. The sum of each limb is exact.
struct SquareLimbs {
  static constexpr int kCount = 4;
  static constexpr double kFirstUnit = 0x1p-21;  // so the norm may reach 46,000

  std::array<double, kCount> rounders{};

  // The fewer elements a model has, the further apart the units can be.
  explicit SquareLimbs(int64_t elements) {
    const int bits = std::min(40, 53 - static_cast<int>(std::bit_width(static_cast<uint64_t>(elements))));
    double unit = kFirstUnit;
    for (double& rounder : rounders) {
      rounder = rounder_to(unit);
      unit /= static_cast<double>(int64_t{1} << bits);
    }
  }
};

}  // namespace kerf
