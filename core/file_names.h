#pragma once

#include <strings.h>

#include "core/file.h"

namespace kerf {

// In any case of letters. The extension has its dot.
inline bool has_extension(const fs::path& path, const char* extension) {
  return strcasecmp(path.extension().c_str(), extension) == 0;
}

}  // namespace kerf
