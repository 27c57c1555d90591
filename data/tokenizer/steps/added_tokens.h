#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "data/tokenizer/steps/step.h"

namespace kerf {

// A token that is found in text as it stands, before the text is cut into words.
struct AddedToken {
  std::string content;  // not empty
  int32_t id = 0;
  // Whether it swallows the white space on that side.
  bool strips_left = false;
  bool strips_right = false;
  bool is_whole_word = false;  // not found beside a letter or digit
};

// Passes on the id of each token in the text, taking the leftmost and then the longest, and the text around
// them. Their contents differ.
std::unique_ptr<TextStep> added_tokens_step(std::vector<AddedToken> tokens);

}  // namespace kerf
