#include "core/dtype.h"

#include <array>
#include <bit>
#include <cmath>
#include <limits>

namespace kerf {

std::string_view name_of(DType dtype) {
  constexpr std::array names{"float32", "float64", "bfloat16", "float16", "int32"};
  return names.at(static_cast<size_t>(dtype));
}

float from_float16(uint16_t bits) {
  const uint32_t exponent = (bits >> 10) & 0x1f;
  const uint32_t fraction = bits & 0x3ff;
  float magnitude = 0;
  if (exponent == 0) {
    magnitude = static_cast<float>(fraction) * 0x1p-24F;
  } else if (exponent == 0x1f) {
    magnitude =
        fraction == 0 ? std::numeric_limits<float>::infinity() : std::numeric_limits<float>::quiet_NaN();
  } else {
    magnitude = std::bit_cast<float>(((exponent + 127 - 15) << 23) | (fraction << 13));
  }
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

}  // namespace kerf
