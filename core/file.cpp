#include "core/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>
#include <utility>

#include "core/error.h"

namespace kerf {
namespace {

template <class Failure>
[[noreturn]] void fail(std::string_view action, const fs::path& path) {
  const std::string reason = std::generic_category().message(errno);
  throw Failure("cannot {} {}: {}", action, path.string(), reason);
}

}  // namespace

File::File(fs::path path, Mode mode) : path_(std::move(path)) {
  const int writing = O_WRONLY | O_CREAT | (mode == Mode::append ? O_APPEND : O_TRUNC);
  descriptor_ = ::open(path_.c_str(), O_CLOEXEC | (mode == Mode::read ? O_RDONLY : writing), 0666);
  if (descriptor_ >= 0) return;
  if (mode == Mode::read) fail<InputError>("read", path_);
  fail<Error>("write", path_);
}

File::File(File&& other) noexcept
    : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

int64_t File::size() const {
  struct stat status{};
  if (::fstat(descriptor_, &status) != 0) fail<InputError>("read", path_);
  return status.st_size;
}

void File::read_at(int64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t count = ::pread(descriptor_, out.data(), out.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail<InputError>("read", path_);
    if (count == 0) throw InputError("{} is cut short: it ends at byte {}", path_.string(), size());
    out = out.subspan(count);
    offset += count;
  }
}

void File::write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail<Error>("write", path_);
    bytes.remove_prefix(count);
  }
}

void File::sync() const {
  // EINVAL: some network file systems cannot sync a folder, and need not.
  if (::fsync(descriptor_) != 0 && errno != EINVAL) fail<Error>("sync", path_);
}

AtomicFile::AtomicFile(const fs::path& path)
    : path_(path), draft_(path.string() + ".partial", File::Mode::replace) {}

AtomicFile::~AtomicFile() {
  ::unlink(draft_.path().c_str());
}

void AtomicFile::commit() {
  draft_.sync();
  if (::rename(draft_.path().c_str(), path_.c_str()) != 0) fail<Error>("write", path_);
  sync_path(fs::absolute(path_).parent_path());
}

std::string read_file(const fs::path& path) {
  const File file(path, File::Mode::read);
  std::string bytes;
  std::array<char, 1 << 16> buffer{};
  while (const ssize_t count = ::read(file.descriptor(), buffer.data(), buffer.size())) {
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail<InputError>("read", path);
    bytes.append(buffer.data(), count);
  }
  return bytes;
}

void write_atomically(const fs::path& path, std::string_view bytes) {
  AtomicFile file(path);
  file.write(bytes);
  file.commit();
}

void sync_path(const fs::path& path) {
  File(path, File::Mode::read).sync();
}

// Not its device, whose number differs between hosts.
std::string file_mark(const fs::path& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) return "";
  return fmt::format("{:x}-{:x}-{:x}.{:x}", status.st_ino, status.st_size, status.st_mtim.tv_sec,
                     status.st_mtim.tv_nsec);
}

std::string read_head(const fs::path& path, int64_t most) {
  const File file(path, File::Mode::read);
  std::string head(std::min(most, file.size()), '\0');
  file.read_at(0, std::as_writable_bytes(std::span(head)));
  return head;
}

fs::path with_home(const std::string& path) {
  const char* home = std::getenv("HOME");
  std::error_code unreadable;
  const bool means_home = path.starts_with("~/") && !fs::exists("~", unreadable);
  return means_home && home != nullptr && *home == '/' ? (fs::path(home) / "").string() + path.substr(2)
                                                       : path;
}

void make_folder(const fs::path& path) {
  std::error_code failure;
  fs::create_directories(path, failure);
  if (failure) throw InputError("cannot make the folder {}: {}", path.string(), failure.message());
}

}  // namespace kerf
