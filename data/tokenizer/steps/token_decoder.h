#pragma once

#include <functional>
#include <string>

namespace kerf {

// Rewrites a token, as its file spells it, towards the bytes that it stands for. `is_first` says that it
// starts a text, where a space that encoding added is taken off again.
using DecoderStep = std::function<void(std::string& token, bool is_first)>;

DecoderStep byte_level_decoder();
DecoderStep byte_fallback_decoder();
DecoderStep replace_decoder(std::string old, std::string content);  // `old` is not empty
DecoderStep metaspace_decoder(std::string replacement, bool has_prefix);
// Takes up to that many of the character off each end, of every token or only of the first.
DecoderStep strip_decoder(std::string character, size_t from_start, size_t from_end, bool only_first);

std::string replace_all(const std::string& text, const std::string& old, const std::string& content);

}  // namespace kerf
