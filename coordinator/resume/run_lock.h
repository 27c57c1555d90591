#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/file.h"

namespace kerf {

// Keeps a second job out of a run's folder. It is a POSIX lock on the file .lock there, which the kernel
// drops with its process, and which no child inherits. Rank 0 has the file's first byte to itself. All ranks
// share the second, so that a new job can also wait for the last of a killed one, which may still be writing.
//
// Closing any descriptor of the file drops such a lock, so nothing else in the process may open it.
class RunLock {
 public:
  static constexpr double kMostPatience = 60;

  // For rank 0. Makes the folder, and waits `patience` seconds at most for an earlier job to die. If one
  // stays, that is an InputError that names it.
  explicit RunLock(const fs::path& folder, double patience = kMostPatience);
  // For the others: an InputError says why, unless the folder is the very one that rank 0 marked with
  // `holder`.
  RunLock(const fs::path& folder, const std::string& holder);
  RunLock(const RunLock&) = delete;
  RunLock& operator=(const RunLock&) = delete;
  // If the folder has nothing else, rank 0 removes the file and the folders that it made.
  ~RunLock();

  // Unique to this launch.
  const std::string& holder() const { return holder_; }
  // Set if the file system has no locks, and the job goes on without one.
  const std::optional<std::string>& note() const { return note_; }

 private:
  // The others delegate to this one, so that the destructor runs if they throw.
  RunLock(const fs::path& folder, std::nullopt_t /*unlocked*/) : path_(fs::absolute(folder) / ".lock") {}

  void open(int flags);
  void make_folders();
  // False if another process is in the way.
  bool try_lock(int byte, short kind);
  bool is_still_linked() const;
  std::string read_holder() const;
  std::optional<std::string> try_join(const std::string& holder);

  fs::path path_;
  int descriptor_ = -1;
  std::string holder_;          // set on rank 0, once the lock is its own
  std::vector<fs::path> made_;  // innermost first
  std::optional<std::string> note_;
};

}  // namespace kerf
