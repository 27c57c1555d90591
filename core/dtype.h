#pragma once

#include <bit>
#include <cstdint>
#include <string_view>

namespace kerf {

enum class DType : uint8_t { float32, float64, bfloat16, float16, int32 };

constexpr int64_t size_of(DType dtype) {
  if (dtype == DType::float64) return 8;
  return dtype == DType::bfloat16 || dtype == DType::float16 ? 2 : 4;
}

std::string_view name_of(DType dtype);

// Rounds to nearest, ties to even. NaN stays NaN.
constexpr uint16_t to_bfloat16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const bool is_nan = (bits & 0x7fffffff) > 0x7f800000;
  return static_cast<uint16_t>((is_nan ? bits | 0x400000 : bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
}

constexpr float from_bfloat16(uint16_t bits) {
  return std::bit_cast<float>(uint32_t{bits} << 16);
}

float from_float16(uint16_t bits);

}  // namespace kerf
