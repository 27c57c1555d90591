#pragma once

#include <utf8/unchecked.h>

#include <iterator>
#include <memory>
#include <span>
#include <string>
#include <string_view>

// Bytes as text. iconv converts, simdjson validates and UTF8-CPP decodes. utf8proc could do the last two, but
// preparing Cyrillic or Chinese text then takes 20 to 40% longer.
namespace kerf {

inline constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

// iconv's name for UTF-16 or UTF-32 text that starts with a byte-order mark or with ASCII, which is YAML's
// rule. Null for any other.
const char* wide_encoding(std::string_view head);

class Utf8Converter {
 public:
  // Throws an InputError if this system lacks the encoding.
  explicit Utf8Converter(const char* encoding);

  // Takes whole characters from the front of the input, and fills the room from its front. Returns false if
  // it stopped at a code that is no character.
  bool convert(std::string_view& input, std::span<char>& room);

 private:
  std::unique_ptr<void, int (*)(void*)> iconv_;
};

// Where the first byte that is not part of a UTF-8 character is, or npos.
size_t find_invalid_utf8(std::string_view text);

// With \xNN for each stray byte, and for the bytes of each character that is not to be shown.
std::string with_hex_escapes(std::string_view bytes, bool (*is_shown)(char32_t));

inline void append_character(char32_t character, std::string& text) {
  utf8::unchecked::append(character, std::back_inserter(text));
}

inline bool is_control(char32_t character) {
  return character < ' ' || (character >= 0x7f && character < 0xa0);
}

inline bool continues_character(char byte) {
  return (byte & 0xc0) == 0x80;
}

// The rest are for valid UTF-8.

// The character at `at`, which moves past it. The tokenizer's inner loops spend their time here.
[[gnu::always_inline]] inline char32_t read_character(std::string_view text, size_t& at) {
  if (static_cast<unsigned char>(text[at]) < 0x80) return text[at++];  // spares ASCII a call
  const char* next = &text[at];
  const char32_t character = utf8::unchecked::next(next);
  at = next - text.data();
  return character;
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
