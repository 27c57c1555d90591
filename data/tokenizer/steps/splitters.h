#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "data/tokenizer/steps/step.h"

// The steps that cut text into words.
namespace kerf {

// What becomes of each match.
enum class SplitBehavior : uint8_t { isolated, removed, contiguous, merged_with_previous, merged_with_next };

// If `inverts`, what lies between the matches counts as the matches.
std::unique_ptr<TextStep> split_step(std::unique_ptr<Pattern> pattern, SplitBehavior behavior,
                                     bool inverts = false);
// The same, but faster and with more cuts for the patterns that it knows.
std::unique_ptr<TextStep> regex_split_step(const std::string& expression, SplitBehavior behavior,
                                           bool inverts = false);
// Starts a word at each such character.
std::unique_ptr<TextStep> split_before_step(const std::string& character);

}  // namespace kerf
