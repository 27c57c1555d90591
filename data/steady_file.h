#pragma once

#include <array>
#include <optional>

#include "core/file.h"

namespace kerf {

// A file that is read in place for as long as a run lasts. It is not mapped: page tables would grow with
// every sample of a large corpus, and a failed read would be a crash.
class SteadyFile {
 public:
  // A process has few descriptors. A file that does not keep one is opened for each read.
  SteadyFile(const fs::path& path, bool stays_open);

  const fs::path& path() const { return path_; }
  int64_t size() const { return size_; }
  // An InputError if the file has been cut, or if another has taken the place of one that is not kept open.
  void read_at(int64_t offset, std::span<std::byte> out) const;

  template <class T>
  T load(int64_t offset) const {
    T value{};
    read_at(offset, std::as_writable_bytes(std::span(&value, 1)));
    return value;
  }

 private:
  fs::path path_;
  std::optional<File> file_;
  int64_t size_ = 0;
  std::array<int64_t, 3> version_{};
};

}  // namespace kerf
