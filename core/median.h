#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "core/error.h"

namespace kerf {

enum class Middle : uint8_t {
  mean,
  lower,  // for times, to which disturbances only ever add
};

// `of_two` decides between the two middle values of an even number.
inline double median_of(std::vector<double> values, Middle of_two = Middle::mean) {
  ensure(!values.empty(), "a median needs a value");
  std::ranges::sort(values);
  const double lower = values[(values.size() - 1) / 2];
  return of_two == Middle::lower ? lower : (lower + values[values.size() / 2]) / 2;
}

}  // namespace kerf
