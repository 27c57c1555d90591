#pragma once

#include <set>
#include <span>
#include <string>

#include "cli/commands.h"

namespace kerf {

// What the last of the words after `kerf` may become. One that ends with . or = is only a start. If there is
// none, the shell offers files.
std::set<std::string> complete(std::span<const Usage> commands, std::span<const std::string> words);

}  // namespace kerf
