#include "data/text/output_lock.h"

#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "core/error.h"

namespace kerf {
namespace {

// The path is the user's choice, so a folder that takes no files is bad input.
File open_lock_file(const fs::path& path) {
  try {
    return {path, File::Mode::append};
  } catch (const Error& failure) {
    throw InputError("{}", failure.what());
  }
}

bool is_still_at_its_path(const File& file) {
  struct stat opened{};
  struct stat named{};
  return ::fstat(file.descriptor(), &opened) == 0 && ::stat(file.path().c_str(), &named) == 0 &&
         opened.st_ino == named.st_ino;
}

}  // namespace

OutputLock::~OutputLock() {
  if (held_) ::unlink(path_.c_str());
}

bool OutputLock::try_to_take() {
  while (!held_) {
    File file = open_lock_file(path_);
    const bool is_locked = ::flock(file.descriptor(), LOCK_EX | LOCK_NB) == 0;
    if (!is_locked && errno == EWOULDBLOCK) return false;
    // The last holder may have removed it since it was opened.
    if (!is_locked || is_still_at_its_path(file)) held_.emplace(std::move(file));
  }
  return true;
}

}  // namespace kerf
