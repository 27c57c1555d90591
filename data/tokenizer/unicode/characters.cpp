#include "data/tokenizer/unicode/characters.h"

#include <utf8proc.h>

#include <array>

#include "core/unicode.h"
#include "data/tokenizer/unicode/unicode_changes.h"

namespace kerf {
namespace {

constexpr bool lies_in(char32_t character, char32_t first, char32_t last) {
  return first <= character && character <= last;
}

// -1 for characters that spell no byte.
constexpr auto kByteOfCharacter = [] {
  std::array<int, character_of_byte(0xad) + 1> bytes{};
  bytes.fill(-1);
  for (int byte = 0; byte < 256; ++byte) bytes[character_of_byte(static_cast<uint8_t>(byte))] = byte;
  return bytes;
}();

// With the capitals of Unicode 16 and 17.
char32_t lowercase_of(char32_t capital) {
  if (lies_in(capital, 0x10d50, 0x10d65)) return capital + 0x20;
  if (lies_in(capital, 0x16ea0, 0x16eb8)) return capital + 0x1b;
  switch (capital) {
    case 0xa7cb: return 0x264;
    case 0xa7dc: return 0x19b;
    case 0x1c89:
    case 0xa7cc:
    case 0xa7ce:
    case 0xa7d2:
    case 0xa7d4:
    case 0xa7da: return capital + 1;
    default: return utf8proc_tolower(static_cast<utf8proc_int32_t>(capital));
  }
}

}  // namespace

std::string_view category_of(char32_t character) {
  if (character >= kCategoriesSince14.front().first) {
    if (const CharacterRange* range = find_range(kCategoriesSince14, character)) return range->category;
  }
  return {utf8proc_category_string(static_cast<utf8proc_int32_t>(character)), 2};
}

bool is_white_space(char32_t character) {
  if (character < 0x80) return character == ' ' || lies_in(character, '\t', '\r');
  return character == 0x85 || (character <= 0x3000 && category_of(character)[0] == 'Z');
}

bool is_word_character(char32_t character) {
  const std::string_view category = category_of(character);
  const bool is_framed_letter = lies_in(character, 0x24b6, 0x24e9) || lies_in(character, 0x1f130, 0x1f149) ||
                                lies_in(character, 0x1f150, 0x1f169) || lies_in(character, 0x1f170, 0x1f189);
  return category[0] == 'L' || category[0] == 'M' || category == "Nd" || category == "Nl" ||
         category == "Pc" || is_framed_letter || lies_in(character, 0x200c, 0x200d);
}

bool is_numeral(char32_t character) {
  if (character < 0x80) return lies_in(character, '0', '9');
  const bool is_of_unicode_17 = lies_in(character, 0x11de0, 0x11de9) || lies_in(character, 0x16ff4, 0x16ff6);
  return is_of_unicode_17 || category_of(character)[0] == 'N';
}

bool is_punctuation(char32_t character) {
  if (character < 0x80) {
    return lies_in(character, '!', '~') && !lies_in(character, '0', '9') &&
           !lies_in(character | 0x20, 'a', 'z');
  }
  const bool was_once = character == 0x166d || character == 0x111c9;
  return was_once || (category_of(character)[0] == 'P' && find_range(kLatePunctuation, character) == nullptr);
}

void append_lowercase(char32_t character, std::string& text) {
  if (character < 0x80) {
    text += static_cast<char>(lies_in(character, 'A', 'Z') ? character | 0x20 : character);
  } else if (character == 0x130) {
    text += "i\u0307";
  } else {
    append_character(lowercase_of(character), text);
  }
}

size_t count_leading_space(std::string_view text) {
  size_t count = 0;
  for (size_t at = 0; at < text.size() && is_white_space(read_character(text, at));) count = at;
  return count;
}

size_t count_trailing_space(std::string_view text) {
  size_t end = text.size();
  while (end > 0 && is_white_space(last_character(text.substr(0, end)))) end = character_before(text, end);
  return text.size() - end;
}

void append_spelled_bytes(std::string_view bytes, std::string& text) {
  for (const char byte : bytes) append_character(character_of_byte(static_cast<uint8_t>(byte)), text);
}

std::string bytes_of_token(const std::string& token) {
  if (find_invalid_utf8(token) != std::string::npos) return token;
  std::string bytes;
  for (size_t at = 0; at < token.size();) {
    const char32_t character = read_character(token, at);
    if (character >= kByteOfCharacter.size() || kByteOfCharacter[character] < 0) return token;
    bytes += static_cast<char>(kByteOfCharacter[character]);
  }
  return bytes;
}

}  // namespace kerf
