#pragma once

#include <string>

#include "checkpoint/stored_model.h"

// Under LoRA a run writes its frozen weights once, to a file like a rank's. Each checkpoint has a hard link
// to that, and so is whole by itself, wherever it is copied and whatever else is pruned.
namespace kerf {

inline constexpr std::string_view kBaseName = "base.h5";

// These two first unlink `path`, since checkpoints may share what is there. This returns its checksum.
std::string write_base(StoredModel& source, const fs::path& path);
// Where no link can be made, it copies the file.
void link_base(const fs::path& existing, const fs::path& path);

// Whether the file system has hard links.
bool can_link_beside(const fs::path& existing);

}  // namespace kerf
