#pragma once

#include <string_view>

#include "data/tokenizer/steps/seam.h"

namespace kerf {

inline constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
// Qwen 2 and 3.
inline constexpr std::string_view kQwenPattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

// A published pattern that cuts text into words.
struct KnownPattern {
  // Where the match that starts at `at` ends. Null if only the regular expression can tell.
  using Scanner = size_t (*)(std::string_view text, size_t at);

  std::string_view expression;
  Scanner scan = nullptr;
};

// Null if it is none of them.
const KnownPattern* find_known_pattern(std::string_view expression);

// Whether every known pattern ends a word here, and finds the same words with or without the other side.
bool parts_known_patterns(const Seam& seam);

}  // namespace kerf
