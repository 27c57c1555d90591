#include "checkpoint/removal.h"

#include <algorithm>

#include "checkpoint/base_file.h"
#include "checkpoint/manifest.h"
#include "checkpoint/pin.h"
#include "checkpoint/tokenizer_files.h"
#include "core/error.h"

namespace kerf {
namespace {

fs::path unfinished_mark(const fs::path& checkpoint) {
  return checkpoint / "UNFINISHED";
}

bool is_checkpoints_own(fs::path name) {
  if (name.extension() == ".partial") name = name.stem();
  const bool is_shard = name.string().starts_with("rank-") && name.extension() == ".h5";
  return is_shard || name == kBaseName || name == kIndexName || name == manifest_path({}) ||
         TokenizerFiles::is_name(name);
}

void remove_marked(const RunFolder& run, const fs::path& checkpoint) {
  for (const fs::path& entry : std::vector<fs::path>(fs::directory_iterator(checkpoint), {})) {
    if (is_checkpoints_own(entry.filename()) && !fs::is_directory(entry)) fs::remove(entry);
  }
  fs::remove(unfinished_mark(checkpoint));
  fs::is_empty(checkpoint) ? void(fs::remove(checkpoint)) : void(run.set_aside(checkpoint, "other-files"));
}

}  // namespace

void mark_unfinished(const fs::path& checkpoint) {
  std::error_code failure;
  fs::create_directories(checkpoint, failure);
  if (failure) throw Error("cannot make the folder {}: {}", checkpoint.string(), failure.message());
  const File mark(unfinished_mark(checkpoint), File::Mode::append);
}

void unmark_unfinished(const fs::path& checkpoint) {
  std::error_code next_launch;
  fs::remove(unfinished_mark(checkpoint), next_launch);
}

void remove_failed_save(const RunFolder& run, const fs::path& checkpoint) {
  if (!fs::is_directory(checkpoint)) return;
  fs::remove(manifest_path(checkpoint));
  remove_marked(run, checkpoint);
}

void prune_checkpoint(const RunFolder& run, const fs::path& checkpoint) {
  if (fs::is_symlink(checkpoint)) {  // what it points to is another run's
    fs::remove(checkpoint);
  } else if (retire_manifest(checkpoint, unfinished_mark(checkpoint))) {
    sync_path(checkpoint);  // so that a crash from here on leaves an unfinished save, and not a damaged one
    remove_marked(run, checkpoint);
  }
}

Clearance clear_unfinished(const RunFolder& run) {
  for (const fs::path& checkpoint : run.committed_checkpoints()) {
    if (!fs::is_symlink(checkpoint)) unmark_unfinished(checkpoint);
  }
  Clearance clearance;
  for (const fs::path& folder : run.unfinished_checkpoints()) {
    if (!fs::is_symlink(folder) && (fs::exists(unfinished_mark(folder)) || fs::is_empty(folder))) {
      remove_marked(run, folder);
      clearance.removed.push_back(folder);
    } else {
      clearance.set_aside.push_back(run.set_aside(folder, "no-manifest"));
    }
  }
  return clearance;
}

}  // namespace kerf
