#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

namespace kerf {

namespace fs = std::filesystem;

// An open file. Failing to read is an InputError, and failing to write an Error; both name the path.
class File {
 public:
  enum class Mode : uint8_t { read, replace, append };

  File(fs::path path, Mode mode);
  File(File&& other) noexcept;
  File& operator=(File&&) = delete;
  ~File();

  const fs::path& path() const { return path_; }
  int descriptor() const { return descriptor_; }
  int64_t size() const;
  void read_at(int64_t offset, std::span<std::byte> out) const;
  void write(std::string_view bytes) const;
  void sync() const;

 private:
  fs::path path_;
  int descriptor_ = -1;
};

// Writes beside `path`, and takes its place only on commit: after a crash, the file is either old or whole.
class AtomicFile {
 public:
  explicit AtomicFile(const fs::path& path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::string_view bytes) const { draft_.write(bytes); }
  void commit();

 private:
  fs::path path_;
  File draft_;
};

// Also reads pipes, and the files of /proc, which have no size.
std::string read_file(const fs::path& path);
// The first `most` bytes, or all if it has fewer.
std::string read_head(const fs::path& path, int64_t most);
void write_atomically(const fs::path& path, std::string_view bytes);
// Puts a file's bytes, or a folder's entries, on disk.
void sync_path(const fs::path& path);
// The same for every path to one file, through links too, until the file is changed. Empty if there is none.
std::string file_mark(const fs::path& path);
// With the home folder for a leading ~/, which no shell has seen in a file, or expands in section.key=~/path.
fs::path with_home(const std::string& path);

// Makes a folder and its parents. The path is the user's choice, so failure is an InputError.
void make_folder(const fs::path& path);

}  // namespace kerf
