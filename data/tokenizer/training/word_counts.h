#pragma once

#include <span>
#include <string>
#include <unordered_map>

#include "data/text/encode_documents.h"

namespace kerf {

struct WordHash : std::hash<std::string_view> {
  using is_transparent = void;  // NOLINT(readability-identifier-naming): the standard names it
};
using WordCounts = std::unordered_map<std::string, int64_t, WordHash, std::equal_to<>>;

struct CountedText {
  WordCounts words;
  TextCounts read;
};

struct CountingOptions {
  std::vector<std::string> special_tokens;  // which are part of no word
  bool skips_bad_lines = false;
  int threads = 1;
  std::function<void(int64_t done, int64_t total)> on_progress;
};

// How often each word occurs, as GPT-2's pattern cuts the documents that training would read.
CountedText count_words(std::span<const DataFile> files, const CountingOptions& options);

}  // namespace kerf
