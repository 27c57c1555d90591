#include "data/tokenizer/steps/known_patterns.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "core/unicode.h"
#include "data/tokenizer/unicode/characters.h"

namespace kerf {
namespace {

enum class Sort : uint8_t { letter, number, space, other, none };

Sort find_sort(char32_t character) {
  if (is_white_space(character)) return Sort::space;
  const char major = category_of(character)[0];
  return major == 'L' ? Sort::letter : major == 'N' ? Sort::number : Sort::other;
}

// Reads a text by the sorts of its characters.
class SortCursor {
 public:
  SortCursor(std::string_view text, size_t at) : text_(text), at_(at) {}

  size_t at() const { return at_; }

  // Moves past one character.
  Sort read() {
    if (at_ == text_.size()) return Sort::none;
    const char32_t character = read_character(text_, at_);
    return character < kTabled ? sorts_[character] : find_sort(character);
  }

  // Where the run of that sort from here on ends.
  size_t end_of_run(Sort sort) {
    size_t end = at_;
    while (read() == sort) end = at_;
    return end;
  }

 private:
  static constexpr char32_t kTabled = 0x10000;

  static const Sort* table() {
    static const std::vector<Sort> sorts = [] {
      std::vector<Sort> all(kTabled);
      for (char32_t character = 0; character < kTabled; ++character) all[character] = find_sort(character);
      return all;
    }();
    return sorts.data();
  }

  const Sort* sorts_ = table();
  std::string_view text_;
  size_t at_;
};

// The length of 's, 't, 're, 've, 'm, 'll or 'd at the start of a text that starts with ', or 0.
size_t contraction_size(std::string_view text, bool is_caseless) {
  if (is_caseless && text.starts_with("'\u017f")) return 3;  // a long s
  const auto letter = [&](size_t at) { return at < text.size() ? text[at] | (is_caseless ? 0x20 : 0) : 0; };
  switch (letter(1)) {
    case 's':
    case 't':
    case 'm':
    case 'd': return 2;
    case 'r':
    case 'v': return letter(2) == 'e' ? 3 : 0;
    case 'l': return letter(2) == 'l' ? 3 : 0;
    default: return 0;
  }
}

// \s+(?!\S)|\s+ in a run of white space: the last of several is left to the next word.
size_t end_of_spaces(std::string_view text, size_t begin, size_t end) {
  const size_t last = character_before(text, end);
  return end < text.size() && last > begin ? last : end;
}

size_t scan_gpt2(std::string_view text, size_t at) {
  if (text[at] == '\'') {
    if (const size_t size = contraction_size(text.substr(at), false)) return at + size;
  }
  SortCursor cursor(text, text[at] == ' ' ? at + 1 : at);
  const Sort sort = cursor.read();
  if (sort == Sort::none) return text.size();
  const size_t end = cursor.end_of_run(sort);
  return sort == Sort::space ? end_of_spaces(text, at, end) : end;
}

template <int MostDigits>
size_t scan_llama3(std::string_view text, size_t at) {
  if (text[at] == '\'') {
    if (const size_t size = contraction_size(text.substr(at), true)) return at + size;
  }
  const auto is_line_end = [&](size_t place) { return text[place] == '\n' || text[place] == '\r'; };
  SortCursor cursor(text, at);
  const Sort first = cursor.read();
  if (first == Sort::letter) return cursor.end_of_run(Sort::letter);
  size_t end = cursor.at();
  if (first == Sort::number) {
    for (int count = 1; count < MostDigits && cursor.read() == Sort::number; ++count) end = cursor.at();
    return end;
  }
  const Sort second = cursor.read();
  if (second == Sort::letter && !is_line_end(at)) return cursor.end_of_run(Sort::letter);
  if (first == Sort::other || (text[at] == ' ' && second == Sort::other)) {
    if (second == Sort::other) end = cursor.end_of_run(Sort::other);
    while (end < text.size() && is_line_end(end)) ++end;
    return end;
  }
  if (second == Sort::space) end = cursor.end_of_run(Sort::space);
  for (size_t place = end; place > at; --place) {
    if (is_line_end(place - 1)) return place;
  }
  return end_of_spaces(text, at, end);
}

constexpr auto kKnownPatterns = std::to_array<KnownPattern>({
    {kGpt2Pattern, scan_gpt2},
    // Llama 3, GPT-4, OLMo 2
    {R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
     R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
     scan_llama3<3>},
    {kQwenPattern, scan_llama3<1>},
    // Mistral's tekken
    {R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
     R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
     R"(|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)"},
    // GPT-4o
    {R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
     R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
     R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)"},
    // DeepSeek 3
    {R"([!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+)"
     R"(| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)"},
});

}  // namespace

const KnownPattern* find_known_pattern(std::string_view expression) {
  std::string escaped;
  for (const char byte : expression)
    escaped += byte == '\r' ? "\\r" : byte == '\n' ? "\\n" : std::string(1, byte);
  const auto* found = std::ranges::find(kKnownPatterns, escaped, &KnownPattern::expression);
  return found == kKnownPatterns.end() ? nullptr : found;
}

// No branch of any of them consumes such a pair, each starts a match at the second character, none looks
// behind, and their one lookahead comes only after white space.
bool parts_known_patterns(const Seam& seam) {
  const Sort before = find_sort(seam.before);
  if (before == Sort::space) return false;
  if (seam.after == ' ') return true;
  if (is_white_space(seam.after)) return before != Sort::other;
  return before == Sort::letter && seam.after != '\'' && category_of(seam.after)[0] == 'P';
}

}  // namespace kerf
