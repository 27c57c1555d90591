#pragma once

#include <span>

#include "cli/commands.h"

namespace kerf {

// For a command line that does not parse: what is wrong and what to write, if a word is no command or no
// flag.
std::optional<std::string> suggest_correction(std::span<const Usage> commands,
                                              std::span<const std::string> words);

}  // namespace kerf
