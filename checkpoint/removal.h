#pragma once

#include <string>
#include <vector>

#include "checkpoint/run_folder.h"

// All that ever removes a checkpoint's files. While kerf writes or prunes one, its folder has a file named
// UNFINISHED, and without a manifest only that says that the rest is worth nothing.
namespace kerf {

// Makes the folder. Any number of ranks may.
void mark_unfinished(const fs::path& checkpoint);
// Once it has a manifest.
void unmark_unfinished(const fs::path& checkpoint);

// These remove only files of the names that kerf writes, and set aside whatever else is there.
void remove_failed_save(const RunFolder& run, const fs::path& checkpoint);
// It does nothing while a reader has the checkpoint pinned.
void prune_checkpoint(const RunFolder& run, const fs::path& checkpoint);

struct Clearance {
  std::vector<fs::path> removed;
  std::vector<fs::path> set_aside;  // their new paths
};
// Of the folders that have no manifest, it removes the marked ones and sets aside the rest.
Clearance clear_unfinished(const RunFolder& run);

}  // namespace kerf
