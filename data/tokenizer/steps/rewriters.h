#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "data/tokenizer/steps/step.h"

// The steps that change a text, and do not cut it.
namespace kerf {

enum class PrefixRule : uint8_t {
  always,
  if_absent,
  if_absent_from_document  // only at the document's very start
};

std::unique_ptr<TextStep> prefix_step(std::string prefix, PrefixRule rule);
std::unique_ptr<TextStep> replace_step(std::unique_ptr<Pattern> pattern, std::string content);
std::unique_ptr<TextStep> replace_text_step(const std::string& old, std::string content);
std::unique_ptr<TextStep> strip_step(bool left, bool right);
std::unique_ptr<TextStep> lowercase_step();
// Writes each byte as a byte-level vocabulary does.
std::unique_ptr<TextStep> spell_bytes_step();

}  // namespace kerf
