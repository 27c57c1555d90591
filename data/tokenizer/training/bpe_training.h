#pragma once

#include <string>
#include <vector>

#include "data/tokenizer/training/word_counts.h"

namespace kerf {

struct LearnedMerges {
  // The bytes of each one's two parts. Tokens 0 to 255 are the bytes, and merge n makes token 256 + n.
  std::vector<std::pair<std::string, std::string>> merges;
  int64_t bytes = 0;   // of all the text
  int64_t tokens = 0;  // that it then has
};

// Byte-pair encoding: joins the most frequent pair of neighbours, up to `most` times. Of equally frequent
// pairs it takes that of the oldest tokens, so nothing depends on the order of the words.
LearnedMerges learn_merges(WordCounts words, int64_t most);

}  // namespace kerf
