#pragma once

#include <string>
#include <string_view>

namespace kerf {

// Where the first byte that is not part of a UTF-8 character is, or npos.
size_t find_invalid_utf8(std::string_view text);

void append_character(char32_t character, std::string& text);

inline bool continues_character(char byte) {
  return (byte & 0xc0) == 0x80;
}

// The rest are for valid UTF-8.

// The character at `at`, which moves past it.
inline char32_t read_character(std::string_view text, size_t& at) {
  const char32_t lead = static_cast<unsigned char>(text[at++]);
  if (lead < 0x80) return lead;
  const auto next = [&] { return static_cast<char32_t>(text[at++] & 0x3f); };
  if (lead < 0xe0) return (lead & 0x1f) << 6 | next();
  char32_t bits = (lead & 0x0f) << 6 | next();
  bits = bits << 6 | next();
  return lead < 0xf0 ? bits : bits << 6 | next();
}

// Where the character that ends at `end` starts.
inline size_t character_before(std::string_view text, size_t end) {
  size_t at = end - 1;
  while (at > 0 && continues_character(text[at])) --at;
  return at;
}

inline char32_t first_character(std::string_view text) {
  size_t at = 0;
  return read_character(text, at);
}

inline char32_t last_character(std::string_view text) {
  return first_character(text.substr(character_before(text, text.size())));
}

inline bool is_one_character(std::string_view text) {
  return !text.empty() && character_before(text, text.size()) == 0;
}

}  // namespace kerf
