#include "data/text/utf8.h"

#include <utf8proc.h>

#include <array>
#include <cstdint>
#include <cstring>

namespace kerf {
namespace {

// What may come next. Each value is a place among the bits of a row of kUtf8Moves.
enum Utf8State : uint8_t {
  utf8_broken = 0,
  utf8_whole = 6,
  utf8_one_more = 12,
  utf8_two_more = 18,
  utf8_three_more = 24,
  utf8_after_e0 = 30,
  utf8_after_ed = 36,
  utf8_after_f0 = 42,
  utf8_after_f4 = 48
};

// For each byte, the state that each state moves to. A move is then one shift, with no branch.
constexpr std::array<uint64_t, 256> kUtf8Moves = [] {
  std::array<uint64_t, 256> moves{};
  const auto allow = [&](Utf8State from, int first, int last, Utf8State to) {
    for (int byte = first; byte <= last; ++byte) moves[byte] |= uint64_t{to} << from;
  };
  allow(utf8_whole, 0x00, 0x7f, utf8_whole);
  allow(utf8_whole, 0xc2, 0xdf, utf8_one_more);
  allow(utf8_whole, 0xe0, 0xe0, utf8_after_e0);
  allow(utf8_whole, 0xe1, 0xec, utf8_two_more);
  allow(utf8_whole, 0xed, 0xed, utf8_after_ed);
  allow(utf8_whole, 0xee, 0xef, utf8_two_more);
  allow(utf8_whole, 0xf0, 0xf0, utf8_after_f0);
  allow(utf8_whole, 0xf1, 0xf3, utf8_three_more);
  allow(utf8_whole, 0xf4, 0xf4, utf8_after_f4);
  allow(utf8_one_more, 0x80, 0xbf, utf8_whole);
  allow(utf8_two_more, 0x80, 0xbf, utf8_one_more);
  allow(utf8_three_more, 0x80, 0xbf, utf8_two_more);
  allow(utf8_after_e0, 0xa0, 0xbf, utf8_one_more);
  allow(utf8_after_ed, 0x80, 0x9f, utf8_one_more);
  allow(utf8_after_f0, 0x90, 0xbf, utf8_two_more);
  allow(utf8_after_f4, 0x80, 0x8f, utf8_two_more);
  return moves;
}();

// Only the low six bits of a state count.
uint64_t utf8_move(uint64_t state, char byte) {
  return kUtf8Moves[static_cast<unsigned char>(byte)] >> (state & 63);
}

}  // namespace

size_t find_invalid_utf8(std::string_view text) {
  constexpr size_t kBlock = 32;
  size_t at = 0;
  uint64_t state = utf8_whole;
  for (; at + kBlock <= text.size(); at += kBlock) {
    std::array<uint64_t, kBlock / 8> words{};
    std::memcpy(words.data(), text.data() + at, kBlock);
    const bool is_ascii = ((words[0] | words[1] | words[2] | words[3]) & 0x8080808080808080) == 0;
    if (is_ascii && state == utf8_whole) continue;
    uint64_t next = state;
#pragma GCC unroll 32
    for (size_t i = 0; i < kBlock; ++i) next = utf8_move(next, text[at + i]);
    if ((next & 63) == utf8_broken) break;
    state = next & 63;
  }
  size_t start = state == utf8_whole ? at : character_before(text, at);
  for (; at < text.size() && state != utf8_broken; ++at) {
    state = utf8_move(state, text[at]) & 63;
    if (state == utf8_whole) start = at + 1;
  }
  return state == utf8_whole ? std::string_view::npos : start;
}

void append_character(char32_t character, std::string& text) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const utf8proc_ssize_t size = utf8proc_encode_char(static_cast<utf8proc_int32_t>(character), bytes.data());
  text.append(reinterpret_cast<const char*>(bytes.data()), size);
}

}  // namespace kerf
