#pragma once

#include <cstdint>
#include <string_view>

namespace kerf {

// A dropout mask. Each element is a function of the site's name, its token's noise (BatchColumns::kNoise),
// and its head and column in the whole model: so no layout changes it, and the backward pass works it out
// again.
struct Dropout {
  static constexpr uint32_t kColumnStep = 0x9e3779b9;
  static constexpr uint32_t kFirstMixer =
      0x7feb352d;  // these two are Chris Wellons's, from his hash prospector
  static constexpr uint32_t kSecondMixer = 0x846ca68b;

  uint32_t site = 0;
  uint32_t threshold = 0;     // an element is dropped if its 24 bits are below this
  float kept = 1;             // the factor on the others
  uint32_t first_column = 0;  // of the rank's, in a row that is split

  static Dropout at(std::string_view site, double rate);

  constexpr explicit operator bool() const { return threshold > 0; }

  static constexpr uint32_t mix(uint32_t x) {
    x = (x ^ (x >> 16)) * kFirstMixer;
    x = (x ^ (x >> 15)) * kSecondMixer;
    return x ^ (x >> 16);
  }
  constexpr uint32_t row_key(int32_t noise, int64_t head = 0) const {
    return mix(static_cast<uint32_t>(noise) ^ mix(site + static_cast<uint32_t>(head))) +
           first_column * kColumnStep;
  }
  // In attention, the column is the key's place in its sequence.
  constexpr float factor(uint32_t row_key, int64_t column) const {
    return mix(row_key + static_cast<uint32_t>(column) * kColumnStep) >> 8 < threshold ? 0 : kept;
  }
};

}  // namespace kerf
