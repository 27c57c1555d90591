#include "data/tokenizer/steps/token_decoder.h"

#include <charconv>
#include <cstdint>
#include <string_view>

#include "data/tokenizer/unicode/characters.h"

namespace kerf {

DecoderStep byte_level_decoder() {
  return [](std::string& token, bool /*is_first*/) { token = bytes_of_token(token); };
}

DecoderStep byte_fallback_decoder() {
  return [](std::string& token, bool /*is_first*/) {
    if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return;
    uint8_t byte = 0;
    if (std::from_chars(&token[3], &token[5], byte, 16).ptr == &token[5])
      token.assign(1, static_cast<char>(byte));
  };
}

DecoderStep replace_decoder(std::string old, std::string content) {
  return [old = std::move(old), content = std::move(content)](std::string& token, bool /*is_first*/) {
    token = replace_all(token, old, content);
  };
}

DecoderStep metaspace_decoder(std::string replacement, bool has_prefix) {
  return [replacement = std::move(replacement), has_prefix](std::string& token, bool is_first) {
    token = replace_all(token, replacement, is_first && has_prefix ? "" : " ");
  };
}

DecoderStep strip_decoder(std::string character, size_t from_start, size_t from_end, bool only_first) {
  return [=, character = std::move(character)](std::string& token, bool is_first) {
    if (only_first && !is_first) return;
    std::string_view rest = token;
    for (size_t i = 0; i < from_start && rest.starts_with(character); ++i)
      rest.remove_prefix(character.size());
    for (size_t i = 0; i < from_end && rest.ends_with(character); ++i) rest.remove_suffix(character.size());
    token = std::string(rest);
  };
}

std::string replace_all(const std::string& text, const std::string& old, const std::string& content) {
  std::string out;
  size_t done = 0;
  for (size_t at = text.find(old); at != std::string::npos; at = text.find(old, done)) {
    out.append(text, done, at - done).append(content);
    done = at + old.size();
  }
  return out.append(text, done);
}

}  // namespace kerf
