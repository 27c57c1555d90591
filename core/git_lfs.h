#pragma once

#include "core/error.h"
#include "core/file.h"

// A clone that was made without Git LFS has a few lines of text in place of each large file.
namespace kerf {

inline constexpr std::string_view kLfsAdvice =
    "this is a Git LFS pointer, and not the file itself; run `git lfs pull`, or download it again";

inline bool is_lfs_pointer(std::string_view head) {
  return head.starts_with("version https://git-lfs.github.com/spec/");
}

inline void refuse_lfs_pointer(const fs::path& path) {
  if (is_lfs_pointer(read_head(path, 64))) throw InputError("{}: {}", path.string(), kLfsAdvice);
}

}  // namespace kerf
