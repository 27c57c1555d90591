#include "checkpoint/pin.h"

#include <sys/file.h>

#include <cerrno>

#include "checkpoint/damage.h"
#include "checkpoint/manifest.h"
#include "checkpoint/run_folder.h"

namespace kerf {

std::optional<PinnedCheckpoint> PinnedCheckpoint::at(const fs::path& path) {
  // An attempt fails only if the run has saved and pruned meanwhile.
  while (true) {
    const std::optional<fs::path> folder =
        fs::exists(manifest_path(path)) ? path : RunFolder(path).newest_checkpoint();
    if (!folder) return std::nullopt;
    try {
      require_file(manifest_path(*folder));
      File manifest(manifest_path(*folder), File::Mode::read);
      ::flock(manifest.descriptor(), LOCK_SH);
      if (fs::exists(manifest.path())) return PinnedCheckpoint(std::move(manifest));
    } catch (const InputError&) {
      if (fs::exists(manifest_path(*folder))) throw;
    }
  }
}

bool retire_manifest(const fs::path& checkpoint, const fs::path& new_path) {
  const File manifest(manifest_path(checkpoint), File::Mode::append);  // NFS locks only such a file for one
  if (::flock(manifest.descriptor(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return false;
  fs::rename(manifest.path(), new_path);
  return true;
}

}  // namespace kerf
