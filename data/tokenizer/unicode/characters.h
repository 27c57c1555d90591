#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// Kinds of character, exactly as the `tokenizers` library tells them apart.
namespace kerf {

// The general category in Unicode 16, such as Lu.
std::string_view category_of(char32_t character);

bool is_white_space(char32_t character);
bool is_word_character(char32_t character);  // for an added token's single_word
bool is_numeral(char32_t character);         // for Digits
bool is_punctuation(char32_t character);     // for Punctuation

// Of a character by itself, so a final sigma is like any other.
void append_lowercase(char32_t character, std::string& text);

// How many bytes of white space UTF-8 text has at that end.
size_t count_leading_space(std::string_view text);
size_t count_trailing_space(std::string_view text);

// Byte-level vocabularies write each byte as a printable character: a space is Ġ.
constexpr char32_t character_of_byte(uint8_t byte) {
  if (byte <= ' ') return 0x100 + byte;
  if (byte >= 0x7f && byte <= 0xa0) return 0x121 + (byte - 0x7f);
  return byte == 0xad ? 0x143 : byte;
}
void append_spelled_bytes(std::string_view bytes, std::string& text);
// The bytes that a token spells. One with any other character in it stands for itself.
std::string bytes_of_token(const std::string& token);

}  // namespace kerf
