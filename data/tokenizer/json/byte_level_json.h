#pragma once

#include <nlohmann/json_fwd.hpp>

#include <span>
#include <string>

namespace kerf {

inline constexpr const char* kEndOfText = "<|endoftext|>";

// A tokenizer.json whose ids are the 256 bytes, one for each merge of two tokens' bytes, and then the special
// tokens. With merges, it cuts words by GPT-2's pattern.
nlohmann::json byte_level_tokenizer_json(std::span<const std::pair<std::string, std::string>> merges,
                                         std::span<const std::string> special_tokens);

}  // namespace kerf
