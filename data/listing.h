#pragma once

#include <string>
#include <vector>

#include "core/file.h"

// From a path that a user gives, which may be a folder or a glob, to files.
namespace kerf {

// A path that exists is none, whatever its letters.
bool is_glob(const std::string& path);

// Of a glob, the folder in which it starts to look. Otherwise the path itself.
fs::path root_of(const std::string& path);

// In the order of their paths. Of a folder or a glob, not the hidden ones, nor those that only accompany a
// token file. A * does not match a slash, and a ** between slashes matches any depth.
std::vector<fs::path> files_at(const std::string& path);

// Whether it would list a file that is yet to be written, or might list some of such a folder's.
bool would_list(const std::string& path, const fs::path& later, bool is_folder);

}  // namespace kerf
