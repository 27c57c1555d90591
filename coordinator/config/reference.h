#pragma once

#include <string>
#include <vector>

#include "coordinator/config/keys.h"

// The config reference, for a terminal and for docs/config-keys.md.
namespace kerf {

// A key or a section with all that it holds; or, for a bare name such as `schedule`, each that is so named.
// An empty name gives everything, and an unknown one is an InputError.
std::vector<ConfigKey> look_up_keys(const std::string& name);

std::string reference_as_text(const std::vector<ConfigKey>& keys);
std::string reference_as_markdown(const std::vector<ConfigKey>& keys);

}  // namespace kerf
