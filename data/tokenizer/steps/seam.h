#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

namespace kerf {

// A place between two characters of a document, as one step of a tokenizer sees it.
struct Seam {
  enum class Lies : uint8_t { inside_word, unsure, between_words };

  char32_t before = 0;
  char32_t after = 0;
  Lies lies = Lies::inside_word;
};

// The last place in the bytes that has a whole character on each side, and that `is_safe`. 0 if there is
// none.
size_t find_last_seam(std::string_view bytes, const std::function<bool(Seam)>& is_safe);

// The pairs of characters that some token may join. It is a Bloom filter, so it errs only by saying "may".
class Joints {
 public:
  void add(char32_t before, char32_t after) {
    const uint32_t bit = bit_of(before, after);
    bits_[bit / 64] |= uint64_t{1} << bit % 64;
  }

  bool may_join(char32_t before, char32_t after) const {
    const uint32_t bit = bit_of(before, after);
    return (bits_[bit / 64] >> bit % 64 & 1) != 0;
  }

 private:
  static constexpr int kLogBits = 21;

  // Each pair of ASCII characters has a bit of its own, and those bits lie close together.
  static uint32_t bit_of(uint32_t before, uint32_t after) {
    const uint32_t blocks = ((before >> 7) * 0x9e3779b1 + (after >> 7) * 0x85ebca6b) >> (32 - kLogBits);
    return blocks ^ ((before & 127) << 7 | (after & 127));
  }

  std::vector<uint64_t> bits_ = std::vector<uint64_t>((1 << kLogBits) / 64);
};

}  // namespace kerf
