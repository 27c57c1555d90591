#pragma once

#include <bit>
#include <limits>
#include <vector>

#include "core/range.h"

// Under train.exact, every sum that a layout could split is cut into *leaves* that do not depend on the
// layout: a head, a block of an MLP or of the vocabulary, a part of a sequence, or one token. A leaf is
// summed as usual, and rounded to a whole number of units. Those are added in float64, where nothing is
// rounded, so any order will do. A value of that type is called *wide*.
namespace kerf {

// Where each of a sum's leaves ends. A short micro-batch has only the first few.
using Leaves = std::vector<int64_t>;

// What a wide value holds, which decides its unit.
enum class Grid : uint8_t { activations, gradients, parameters };

// A sum of more units than this may have been rounded, and counts as not a number.
inline constexpr double kMostUnits = 0x1p52;

constexpr float number_from_units(double units, double unit) {
  return -kMostUnits < units && units < kMostUnits ? static_cast<float>(units * unit)
                                                   : std::numeric_limits<float>::quiet_NaN();
}

// The gradient of an activation shrinks with the number of targets that the loss is a mean of.
constexpr float units_in_one(Grid grid, int64_t targets = 1) {
  if (grid == Grid::gradients)
    return 0x1p39F * static_cast<float>(std::bit_ceil(static_cast<uint64_t>(targets)));
  return grid == Grid::activations ? 0x1p33F : 0x1p43F;
}

// Adding this to a smaller float64 and taking it off again rounds to a multiple of the unit, a power of two.
constexpr double rounder_to(double unit) {
  return 0x1.8p52 * unit;
}

// Of the tokens' losses, whose sum is then exact up to 2^31.
inline constexpr double kLossUnit = 0x1p-22;

// One of `parts` shares of some rows. A GPU's fast matmuls need sizes that are multiples of 8, so a large
// size that is one is cut only there.
constexpr Range aligned_share(int64_t total, int64_t parts, int64_t index) {
  const int64_t unit = total % 8 == 0 && total >= 64 * parts ? 8 : 1;
  return share(total / unit, parts, index).scaled(unit);
}

// Equal if they can be, as heads are.
constexpr Range leaf_of(int64_t total, int64_t leaves, int64_t index) {
  return total % leaves == 0 ? share(total, leaves, index) : aligned_share(total, leaves, index);
}

}  // namespace kerf
