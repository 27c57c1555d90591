#pragma once

#include <string_view>

#include "core/file.h"

// Plug-ins hold what needs a large library, so that only a job that uses it loads it.
namespace kerf {

// Beside the binary, or in ../lib/kerf from there. If it is in neither, the Error says that this kerf was
// built without `library`.
fs::path find_plugin(std::string_view file, std::string_view library);

// Loads it for good, and returns a symbol of it. A failure is an Error that calls it the `name` plug-in.
void* load_plugin(const fs::path& path, const char* symbol, std::string_view name);

}  // namespace kerf
