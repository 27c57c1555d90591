#include "data/listing.h"

#include <fnmatch.h>

#include <algorithm>
#include <set>
#include <span>

#include "core/error.h"
#include "core/file_names.h"
#include "data/data_file.h"
#include "data/prepared_record.h"
#include "data/saved_dataset.h"

namespace kerf {
namespace {

using PathParts = std::span<const std::string>;

// Whether the entry only accompanies a token file.
bool is_companion(const fs::path& entry, const std::set<fs::path>& entries) {
  const std::string name = entry.string();
  if (name.ends_with(kPreparedSuffix))
    return entries.contains(name.substr(0, name.size() - kPreparedSuffix.size()) + ".bin");
  return has_extension(entry, ".idx") && entries.contains(partner_of(entry, ".bin"));
}

std::set<fs::path>::iterator enter(const fs::path& folder, std::set<fs::path>& ancestors) {
  const auto [own, is_new] = ancestors.insert(fs::canonical(folder / "."));
  if (!is_new) throw InputError("the data folder {} is a link to a folder that holds it", folder.string());
  return own;
}

void list_folder(const fs::path& folder, std::set<fs::path>& ancestors, std::vector<fs::path>& files) {
  const auto own = enter(folder, ancestors);
  std::set<fs::path> entries(fs::directory_iterator(folder), fs::directory_iterator{});
  keep_to_saved_dataset(folder, entries);
  for (const fs::path& entry : entries) {
    if (entry.filename().string().starts_with('.')) continue;
    if (fs::is_directory(entry)) {
      list_folder(entry, ancestors, files);
    } else if (!is_companion(entry, entries)) {
      files.push_back(entry);
    }
  }
  ancestors.erase(own);
}

bool has_wildcard(const std::string& text) {
  return text.find_first_of("*?[") != std::string::npos;
}

// Those after its root.
std::vector<std::string> glob_parts(const std::string& glob) {
  std::vector<std::string> parts;
  for (const fs::path& part : fs::path(glob).lexically_relative(root_of(glob))) {
    if (!part.empty() && part != "." && (part != "**" || parts.empty() || parts.back() != "**"))
      parts.push_back(part);
  }
  if (!parts.empty() && parts.back() == "**") parts.back() = "*";  // a folder is read to any depth as it is
  return parts;
}

bool part_matches(const std::string& part, const fs::path& name) {
  return part == name || ::fnmatch(part.c_str(), name.c_str(), FNM_PERIOD) == 0;
}

// `ancestors` are the folders that the ** in front has gone through.
void match_glob(const fs::path& at, PathParts parts, std::set<fs::path>& found,
                std::set<fs::path> ancestors = {}) {
  if (parts.empty()) found.insert(at);
  if (parts.empty() || !fs::is_directory(at / ".")) return;
  const bool is_any_depth = parts.front() == "**";
  if (is_any_depth) {
    enter(at, ancestors);
    match_glob(at, parts.subspan(1), found);
  }
  std::set<fs::path> entries;
  for (const fs::path& entry : std::vector<fs::path>(fs::directory_iterator(at.empty() ? "." : at), {}))
    entries.insert(at / entry.filename());
  keep_to_saved_dataset(at, entries);
  for (const fs::path& entry : entries) {
    if (part_matches(parts.front(), entry.filename()))
      match_glob(entry, is_any_depth ? parts : parts.subspan(1), found, ancestors);
  }
}

std::vector<fs::path> files_matching(const std::string& glob) {
  std::set<fs::path> found;
  if (const fs::path root = root_of(glob); root.empty() || fs::is_directory(root))
    match_glob(root, glob_parts(glob), found);
  std::vector<fs::path> files;
  for (const fs::path& match : found) {
    std::set<fs::path> ancestors;
    if (fs::is_directory(match)) {
      list_folder(match, ancestors, files);
    } else if (!is_companion(match, found)) {
      files.push_back(match);
    }
  }
  if (files.empty()) throw InputError("no data file matches {}", glob);
  // One may lie in several folders that match.
  std::ranges::sort(files);
  files.erase(std::unique(files.begin(), files.end()), files.end());
  return files;
}

bool glob_reaches(PathParts parts, PathParts names, bool is_folder) {
  if (parts.empty() || names.empty()) return parts.empty() || is_folder;
  if (parts.front() != "**")
    return part_matches(parts.front(), names.front()) &&
           glob_reaches(parts.subspan(1), names.subspan(1), is_folder);
  return glob_reaches(parts.subspan(1), names, is_folder) || glob_reaches(parts, names.subspan(1), is_folder);
}

}  // namespace

bool is_glob(const std::string& path) {
  std::error_code unseen;
  return has_wildcard(path) && !fs::exists(fs::symlink_status(path, unseen)) &&
         !fs::exists(path + ".bin", unseen);
}

fs::path root_of(const std::string& path) {
  if (!is_glob(path)) return path;
  fs::path root;
  for (const fs::path& part : fs::path(path)) {
    if (std::error_code unseen; has_wildcard(part) && !fs::is_directory(root / part, unseen)) break;
    root /= part;
  }
  return root;
}

std::vector<fs::path> files_at(const std::string& path) {
  if (is_glob(path)) return files_matching(path);
  if (fs::is_directory(path)) {
    std::set<fs::path> ancestors;
    std::vector<fs::path> files;
    list_folder(path, ancestors, files);
    if (files.empty()) throw InputError("the data folder {} holds no files", path);
    return files;
  }
  if (fs::exists(path)) return {path};
  if (fs::exists(path + ".idx") || fs::exists(path + ".bin")) return {path + ".bin"};
  return {fs::exists(path + ".BIN") ? path + ".BIN" : path};
}

bool would_list(const std::string& path, const fs::path& later, bool is_folder) {
  std::error_code unreadable;  // is reported when the path is used
  const fs::path root = fs::canonical(root_of(path) / ".", unreadable);
  if (unreadable) return false;
  std::vector<std::string> names;
  for (const fs::path& name :
       fs::weakly_canonical(fs::absolute(later), unreadable).lexically_relative(root)) {
    if (name != "." && !name.empty()) names.push_back(name);
  }
  // A part that starts with a dot either leads out of the folder, or is hidden.
  if (unreadable || std::ranges::any_of(names, [](const std::string& name) { return name.starts_with('.'); }))
    return false;
  return !is_glob(path) || glob_reaches(glob_parts(path), names, is_folder);
}

}  // namespace kerf
