#pragma once

#include <optional>
#include <utility>

#include "core/file.h"

namespace kerf {

// Keeps other processes off an output. The lock's file exists only while it is held, or after a crash.
class OutputLock {
 public:
  explicit OutputLock(fs::path path) : path_(std::move(path)) {}
  OutputLock(const OutputLock&) = delete;
  OutputLock& operator=(const OutputLock&) = delete;
  ~OutputLock();

  // False if another holds it. On a file system that has no locks, true.
  bool try_to_take();

 private:
  fs::path path_;
  std::optional<File> held_;
};

}  // namespace kerf
