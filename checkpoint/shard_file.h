#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/file.h"
#include "core/range.h"

// One rank's file of a checkpoint: an HDF5 file in which every byte is under a checksum, and which kerf
// reads without HDF5. docs/checkpoints.md has its layout.
namespace kerf {

// Each block of a dataset has a checksum. They are small, so that a slice wastes little of those at its ends.
inline constexpr int64_t kBlockValues = 1 << 15;

// Any failure is an Error, and leaves nothing open once the writer is gone.
class ShardFileWriter {
 public:
  explicit ShardFileWriter(const fs::path& path);

  void write(const std::string& dataset, const std::vector<int64_t>& shape, std::span<const float> values);
  // The same, in parts. All but a dataset's last are whole blocks.
  void begin(const std::string& dataset, const std::vector<int64_t>& shape);
  void append(std::span<const float> values);
  // What was written is on disk once this returns. The checksum stands for every byte of it.
  std::string finish();

 private:
  struct Dataset {
    std::string name;
    std::vector<int64_t> shape;
    int64_t offset;
  };

  File file_;
  Range unsent_;  // the last bytes written, which the disk has not been asked to take yet
  std::vector<Dataset> datasets_;
  std::vector<uint64_t> table_;
};

// Gives no value that it has not checked: a file that is not as it was written is a DamagedFile.
class ShardFileReader {
 public:
  struct Dataset {
    int64_t offset = 0;
    int64_t values = 0;
    std::span<const uint64_t> blocks;  // their checksums
    uint64_t checksum = 0;             // of those, its name and its length
  };

  // Checks all of the file but the datasets' values.
  explicit ShardFileReader(fs::path path);
  ShardFileReader(const ShardFileReader&) = delete;
  ShardFileReader& operator=(const ShardFileReader&) = delete;

  // Whether the file begins as one of these does.
  static bool recognises(const fs::path& path);

  // These throw if the file is not the one that a manifest means: by the checksum that `finish` gave, or by
  // those of its datasets.
  void expect(const std::string& checksum) const;
  const Dataset& find(const std::string& name, const std::string* checksum = nullptr) const;

  // Fills `out` with the dataset's values from `first` on.
  void read(const Dataset& dataset, int64_t first, std::span<float> out);
  // Reads them all.
  void verify();
  // Lets go of the descriptor and the buffer until the next read.
  void rest();

 private:
  // Whole ones, from the value `first` on.
  void read_blocks(const Dataset& dataset, int64_t first, std::span<float> out);

  fs::path path_;
  std::optional<File> file_;
  std::vector<uint64_t> table_;
  uint64_t checksum_ = 0;
  std::map<uint64_t, Dataset> datasets_;  // by the checksums of their names
  std::vector<float> staged_;             // the last block of which only a part was wanted
  const uint64_t* staged_block_ = nullptr;
};

}  // namespace kerf
