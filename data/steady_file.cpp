#include "data/steady_file.h"

#include <sys/stat.h>

#include <bit>

#include "core/error.h"

namespace kerf {
namespace {

static_assert(std::endian::native == std::endian::little, "token files are little-endian");

// Not its inode, which some network file systems renumber.
std::array<int64_t, 3> version_of(const File& file) {
  struct stat status{};
  if (::fstat(file.descriptor(), &status) != 0) return {};
  return {status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
}

}  // namespace

SteadyFile::SteadyFile(const fs::path& path, bool stays_open) : path_(path) {
  File file(path, File::Mode::read);
  size_ = file.size();
  version_ = version_of(file);
  if (stays_open) file_.emplace(std::move(file));
}

void SteadyFile::read_at(int64_t offset, std::span<std::byte> out) const {
  if (file_) return file_->read_at(offset, out);
  const File file(path_, File::Mode::read);
  if (version_of(file) != version_) throw InputError("{} has changed since the job started", path_.string());
  file.read_at(offset, out);
}

}  // namespace kerf
