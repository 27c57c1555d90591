#pragma once

#include <optional>
#include <span>
#include <string>

namespace kerf {

// The known word that `typed` is likeliest to be a slip for, if any is near.
std::optional<std::string> nearest_word(const std::string& typed, std::span<const std::string> known);

// As a shell takes it for one word.
std::string shell_word(const std::string& text);

}  // namespace kerf
