#pragma once

#include <optional>
#include <string>
#include <utility>

#include "core/file.h"

namespace kerf {

// Short results that are slow to find and safe to lose, a file each, so that ranks need no lock. A folder
// that cannot be read or written only means that they are found again.
class DiskCache {
 public:
  // $XDG_CACHE_HOME/kerf or ~/.cache/kerf; empty if there is no home.
  static fs::path user_folder();

  // `scope` is all that the results depend on beside their keys. With an empty folder, nothing is kept.
  DiskCache(fs::path folder, std::string scope) : folder_(std::move(folder)), scope_(std::move(scope)) {}

  std::optional<std::string> find(const std::string& key) const;
  void keep(const std::string& key, const std::string& value) const;

 private:
  // What follows the value in its file.
  std::string label_of(const std::string& key) const;
  fs::path path_of(const std::string& key) const;

  fs::path folder_;
  std::string scope_;
};

}  // namespace kerf
