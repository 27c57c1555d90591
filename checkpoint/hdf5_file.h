#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "core/file.h"
#include "core/slice.h"

namespace kerf {

// Reads float32 vectors and matrices through the HDF5 library, as the shards of format version 1 need. A
// failed system call is an InputError, and any other failure a DamagedFile.
class Hdf5File {
 public:
  explicit Hdf5File(fs::path path);
  Hdf5File(const Hdf5File&) = delete;
  Hdf5File& operator=(const Hdf5File&) = delete;
  ~Hdf5File();

  // Copies the slice `from` of a dataset, which must have `shape`, to the slice `to` of the row-major matrix
  // `out`.
  void read(const std::string& dataset, const std::vector<int64_t>& shape, const Slice& from,
            std::span<float> out, int64_t out_cols, const Slice& to) const;

 private:
  int64_t check(int64_t status, const std::string& what) const;

  fs::path path_;
  int64_t file_ = -1;
};

}  // namespace kerf
