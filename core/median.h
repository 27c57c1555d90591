#pragma once

#include <algorithm>
#include <vector>

#include "core/error.h"

namespace kerf {

// Of two middle values, the lower: disturbances only ever add to a time or a loss.
inline double median_of(std::vector<double> values) {
  ensure(!values.empty(), "a median needs a value");
  const auto middle = values.begin() + (std::ssize(values) - 1) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

}  // namespace kerf
