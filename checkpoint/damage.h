#pragma once

#include <string_view>

#include "core/error.h"
#include "core/file.h"

namespace kerf {

// A file of a checkpoint does not hold what was saved. Trouble in reaching a file (permissions, an I/O error,
// too many open files) and an unknown format are plain InputErrors, as the file may well be whole.
class DamagedFile : public InputError {
 public:
  DamagedFile(const fs::path& file, std::string_view cause)
      : InputError("{} is damaged: {}", file.string(), cause), file_(file) {}

  const fs::path& file() const { return file_; }

 private:
  fs::path file_;
};

// Throws a DamagedFile if the folder can be seen and has no such file.
inline void require_file(const fs::path& file) {
  std::error_code failure;  // of any other kind shows when the file is opened
  const fs::file_type type = fs::symlink_status(file, failure).type();
  if (type == fs::file_type::not_found && fs::is_directory(file.parent_path(), failure))
    throw DamagedFile(file, "it is missing");
  if (fs::is_other(file, failure) || fs::is_directory(file, failure))
    throw DamagedFile(file, "it is not a plain file");
}

}  // namespace kerf
