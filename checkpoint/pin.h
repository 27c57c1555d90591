#pragma once

#include <optional>

#include "core/file.h"

// A reader keeps a live run from pruning a checkpoint by a shared lock on its manifest, which the kernel
// drops with the process. On a file system without locks nothing holds.
namespace kerf {

class PinnedCheckpoint {
 public:
  // `path` is a checkpoint, or a run folder for its newest. None if it is neither.
  static std::optional<PinnedCheckpoint> at(const fs::path& path);

  fs::path folder() const { return manifest_.path().parent_path(); }

 private:
  explicit PinnedCheckpoint(File manifest) : manifest_(std::move(manifest)) {}

  File manifest_;
};

// Renames a checkpoint's manifest, unless it is pinned. Returns whether it did.
bool retire_manifest(const fs::path& checkpoint, const fs::path& new_path);

}  // namespace kerf
