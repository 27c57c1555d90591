#include "coordinator/resume/run_lock.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <random>
#include <thread>
#include <utility>

#include "core/error.h"
#include "core/stopwatch.h"
#include "parallel/mpi/world.h"

namespace kerf {
namespace {

constexpr int kLeaderByte = 0;
constexpr int kRanksByte = 1;
// Ranks outlive a killed mpirun by about a second.
constexpr double kSecondsToDie = 3;
// By default an NFS client may remember for a minute that a name does not exist.
constexpr double kNfsCacheSeconds = 65;

std::string last_failure() {
  return std::generic_category().message(errno);
}

template <class Condition>
bool comes_true(double seconds, const Condition& holds) {
  for (const Stopwatch waited; !holds(); std::this_thread::sleep_for(std::chrono::milliseconds(50))) {
    if (waited.seconds() >= seconds) return false;
  }
  return true;
}

// Opening a folder makes an NFS client ask whether what it has cached of the entries still holds. Returns
// whether any on the way to `file` is on NFS.
bool refresh_folders_above(const fs::path& file) {
  bool is_nfs = false;
  fs::path folder;
  for (const fs::path& part : file.parent_path()) {
    std::error_code unseen;
    const fs::directory_iterator opened(folder /= part, unseen);
    struct statfs system{};
    is_nfs = is_nfs || (::statfs(folder.c_str(), &system) == 0 && system.f_type == NFS_SUPER_MAGIC);
  }
  return is_nfs;
}

}  // namespace

RunLock::RunLock(const fs::path& folder, double patience) : RunLock(folder, std::nullopt) {
  const auto refuse = [&](std::string_view who) {
    const std::string holder = read_holder();
    throw InputError("{} is in use by {} {}; stop that job, or use another folder", folder.string(), who,
                     holder.empty() ? "another job" : holder.substr(0, holder.find('\n')));
  };
  const bool is_leader = comes_true(std::min(patience, kSecondsToDie), [&] {
    make_folders();
    open(O_CREAT);
    if (descriptor_ < 0) throw InputError("cannot write {}: {}", path_.string(), last_failure());
    return try_lock(kLeaderByte, F_WRLCK) && is_still_linked();
  });
  if (!is_leader) refuse("kerf,");
  if (!comes_true(patience, [&] { return try_lock(kRanksByte, F_WRLCK); }))
    refuse("ranks that have outlived their rank 0, which was");

  std::random_device entropy;
  holder_ = fmt::format("process {} on {}\n{:08x}{:08x}\n", ::getpid(), host_name(), entropy(), entropy());
  // Over the last holder's text, so that a full disk need not find a new block.
  if (::pwrite(descriptor_, holder_.data(), holder_.size(), 0) != std::ssize(holder_) ||
      ::ftruncate(descriptor_, std::ssize(holder_)) != 0 || ::fsync(descriptor_) != 0) {
    throw Error("cannot write {}: {}", path_.string(), last_failure());
  }
  try_lock(kRanksByte, F_RDLCK);
}

RunLock::RunLock(const fs::path& folder, const std::string& holder) : RunLock(folder, std::nullopt) {
  std::optional<std::string> fault;
  const bool has_joined = comes_true(refresh_folders_above(path_) ? kNfsCacheSeconds : 0.5, [&] {
    fault = try_join(holder);
    if (fault) refresh_folders_above(path_);
    return !fault;
  });
  if (!has_joined) throw InputError("run.dir={} {}", folder.string(), fault.value_or(""));
}

RunLock::~RunLock() {
  std::error_code stays;
  fs::directory_iterator entries(path_.parent_path(), stays);
  const bool is_unused = !holder_.empty() && !stays && entries != fs::end(entries) &&
                         entries.increment(stays) == fs::end(entries) && !stays;
  if (is_unused) fs::remove(path_, stays);
  if (descriptor_ >= 0) ::close(descriptor_);
  for (const fs::path& folder : made_) ::rmdir(folder.c_str());  // only if it is empty
}

void RunLock::open(int flags) {
  if (descriptor_ >= 0) ::close(descriptor_);
  descriptor_ = ::open(path_.c_str(), O_RDWR | O_CLOEXEC | flags, 0666);
}

void RunLock::make_folders() {
  std::error_code unseen;
  for (fs::path folder = path_.parent_path(); folder.has_relative_path() && !fs::exists(folder, unseen);
       folder = folder.parent_path()) {
    made_.push_back(folder);
  }
  make_folder(path_.parent_path());
}

bool RunLock::try_lock(int byte, short kind) {
  struct flock range{};
  range.l_type = kind;
  range.l_whence = SEEK_SET;
  range.l_start = byte;
  range.l_len = 1;
  if (::fcntl(descriptor_, F_SETLK, &range) == 0) return true;
  if (errno == EACCES || errno == EAGAIN || errno == EINTR) return false;
  // Lustre mounted without `flock` gives ENOSYS, and NFS with no lock service ENOLCK.
  note_ = fmt::format("{} cannot be locked ({}), so nothing keeps a second job out of it",
                      path_.parent_path().string(), last_failure());
  return true;
}

// The last holder may have removed the file between our opening and locking it.
bool RunLock::is_still_linked() const {
  struct stat held{};
  struct stat named{};
  return ::fstat(descriptor_, &held) == 0 && ::stat(path_.c_str(), &named) == 0 &&
         held.st_ino == named.st_ino;
}

std::string RunLock::read_holder() const {
  std::array<char, 512> text{};
  const ssize_t count = ::pread(descriptor_, text.data(), text.size(), 0);
  return {text.data(), static_cast<size_t>(std::max<ssize_t>(0, count))};
}

// The file is opened anew each time, which makes NFS fetch its contents anew.
std::optional<std::string> RunLock::try_join(const std::string& holder) {
  open(0);
  if (descriptor_ < 0 && errno != ENOENT) return "cannot be written to: " + last_failure();
  if (std::error_code unseen; !fs::is_directory(path_.parent_path(), unseen)) return "does not exist";
  if (descriptor_ < 0 || read_holder() != holder) return "is another folder than rank 0's";
  if (!try_lock(kRanksByte, F_RDLCK)) return "is locked by another job";
  return std::nullopt;
}

}  // namespace kerf
