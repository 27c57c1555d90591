#include "core/random.h"

#include <algorithm>
#include <bit>
#include <numbers>

namespace kerf {
namespace {

constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;

// The SplitMix64 finaliser: a bijection in which every input bit reaches every output bit.
[[gnu::always_inline]] inline uint64_t mix(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

[[gnu::always_inline]] inline uint64_t absorb(uint64_t state, uint64_t word) {
  return mix((state ^ word) + kGoldenRatio);
}

// The index is mixed before it meets the key, so that no two sites are shifted copies of one stream.
[[gnu::always_inline]] inline uint64_t bits_at(uint64_t key, uint64_t index) {
  return absorb(key, mix(index * kGoldenRatio));
}

// For x in (0, 1]. It is 2^e m with m near 1, and ln m = 2 atanh((m - 1) / (m + 1)).
[[gnu::always_inline]] inline float log_of_fraction(float x) {
  constexpr int32_t kRootHalf = std::bit_cast<int32_t>(std::numbers::sqrt2_v<float> / 2);
  const int32_t exponent = (__builtin_bit_cast(int32_t, x) - kRootHalf) >> 23;
  const auto m = __builtin_bit_cast(float, __builtin_bit_cast(int32_t, x) - exponent * (1 << 23));
  const float s = (m - 1) / (m + 1);
  const float z = s * s;
  return static_cast<float>(exponent) * std::numbers::ln2_v<float> +
         s * (2 + z * (2.0F / 3 + z * (2.0F / 5 + z * (2.0F / 7 + z * (2.0F / 9)))));
}

// For a turn in [0, 1): the sine of an angle within a quarter turn of zero.
[[gnu::always_inline]] inline float cos_of_turn(float turn) {
  const float x = (__builtin_fabsf(turn - 0.5F) - 0.25F) * (2 * std::numbers::pi_v<float>);
  const float z = x * x;
  return x + x * z *
                 (-1.0F / 6 +
                  z * (1.0F / 120 + z * (-1.0F / 5040 + z * (1.0F / 362880 + z * (-1.0F / 39916800.0F)))));
}

// Box and Muller's method. It calls no library, so the loop is vectorised, and no fused operation, so that
// changes no bit.
#if defined(__x86_64__) && !defined(__clang__)
[[gnu::target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")]]
#endif
void draw_normals(uint64_t key, uint64_t first, float* out, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    const uint64_t word = bits_at(key, first + i);
    const float radius = static_cast<float>(static_cast<int32_t>(word >> 40) + 1) * 0x1p-24F;  // in (0, 1]
    const float turn = static_cast<float>(static_cast<int32_t>(word & 0xffffff)) * 0x1p-24F;
    out[i] = __builtin_sqrtf(-2 * log_of_fraction(radius)) * cos_of_turn(turn);
  }
}

}  // namespace

Random::Random(uint64_t seed, std::string_view site, uint64_t step) : key_(absorb(absorb(0, seed), step)) {
  for (const char letter : site) key_ = absorb(key_, static_cast<unsigned char>(letter));
}

uint64_t Random::bits(uint64_t index) const {
  return bits_at(key_, index);
}

float Random::normal(uint64_t index) const {
  float value = 0;
  draw_normals(key_, index, &value, 1);
  return value;
}

void Random::fill_normal(uint64_t first, std::span<float> out) const {
  draw_normals(key_, first, out.data(), out.size());
}

// A Feistel network permutes the next power of four; walking its cycle until back in range permutes 0..count.
int64_t Random::permute(int64_t index, int64_t count) const {
  constexpr uint64_t kRounds = 8;
  const int half = std::max(2, (static_cast<int>(std::bit_width(static_cast<uint64_t>(count - 1))) + 1) / 2);
  const uint64_t mask = (uint64_t{1} << half) - 1;
  auto value = static_cast<uint64_t>(index);
  do {
    uint64_t left = value >> half;
    uint64_t right = value & mask;
    for (uint64_t round = 0; round < kRounds; ++round) {
      left = (left ^ bits(right * kRounds + round)) & mask;
      std::swap(left, right);
    }
    value = (left << half) | right;
  } while (value >= static_cast<uint64_t>(count));
  return static_cast<int64_t>(value);
}

}  // namespace kerf
