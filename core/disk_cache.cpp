#include "core/disk_cache.h"

#include <cstdlib>

#include "core/checksum.h"
#include "core/error.h"

namespace kerf {

fs::path DiskCache::user_folder() {
  for (const auto& [variable, below] : {std::pair{"XDG_CACHE_HOME", "kerf"}, {"HOME", ".cache/kerf"}}) {
    if (const char* folder = std::getenv(variable); folder != nullptr && *folder == '/')
      return fs::path(folder) / below;
  }
  return {};
}

std::string DiskCache::label_of(const std::string& key) const {
  return fmt::format("\n{}\n{}\n", key, scope_);
}

fs::path DiskCache::path_of(const std::string& key) const {
  return folder_ / to_hexadecimal(checksum_of(label_of(key)));
}

std::optional<std::string> DiskCache::find(const std::string& key) const try {
  if (folder_.empty()) return std::nullopt;
  const std::string label = label_of(key);
  const std::string text = read_head(path_of(key), 1 << 16);
  if (!text.ends_with(label)) return std::nullopt;
  return text.substr(0, text.size() - label.size());
} catch (const Error&) {
  return std::nullopt;
}

void DiskCache::keep(const std::string& key, const std::string& value) const try {
  if (folder_.empty()) return;
  make_folder(folder_);
  // A reader that meets half a file finds no label.
  File(path_of(key), File::Mode::replace).write(value + label_of(key));
} catch (const Error&) {
  return;
}

}  // namespace kerf
