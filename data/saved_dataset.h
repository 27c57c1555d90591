#pragma once

#include <set>

#include "core/file.h"

namespace kerf {

// Dataset.save_to_disk lists what it wrote, and leaves what an earlier save did. This takes the Arrow files
// and splits that are not listed out of a folder's entries. One that is listed and missing is an InputError.
void keep_to_saved_dataset(const fs::path& folder, std::set<fs::path>& entries);

}  // namespace kerf
