#pragma once

#include <string>
#include <vector>

#include "checkpoint/run_folder.h"

// What `train` does about the files that it finds in a run's folder.
namespace kerf {

// Throws an InputError if the folder has files under kerf's names and no sign that kerf wrote them. It
// changes nothing, and must come before the lock. `config_path` may be the folder's config.yaml.
void refuse_others_folder(const RunFolder& run, const fs::path& config_path);

// Whether the folder has no config.yaml but one that a launch wrote.
bool may_replace_config(const RunFolder& run);

// Before a launch writes: clears away saves that have no manifest, and copies to history() the metrics of
// steps that it will replace by others. Returns notes.
std::vector<std::string> tidy_run_folder(const RunFolder& run);

}  // namespace kerf
