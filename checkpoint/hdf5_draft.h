#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/slice.h"

namespace kerf {

// Makes HDF5's own bytes of a file in memory, for the caller to write around the datasets' values. So the
// library never meets a full disk, after which it can neither close a file nor let go of it.
class Hdf5Draft {
 public:
  enum class Type : uint8_t { float32, uint64 };

  // Where a slice of a virtual dataset is: the whole dataset of the same name in another file.
  struct Source {
    std::string file;  // relative to this one's folder
    Slice slice;
  };

  // HDF5 keeps out of `reserved`, which must leave it the first 256 bytes.
  explicit Hdf5Draft(Range reserved = {});
  Hdf5Draft(const Hdf5Draft&) = delete;
  Hdf5Draft& operator=(const Hdf5Draft&) = delete;
  ~Hdf5Draft();

  // Names are /NAME or /GROUP/NAME. This dataset's values lie in the reserved bytes, from `offset` on.
  void add(const std::string& dataset, Type type, const std::vector<int64_t>& shape, int64_t offset);
  // Of float32. What no source gives reads as NaN.
  void add_virtual(const std::string& dataset, const std::vector<int64_t>& shape,
                   std::span<const Source> sources);

  // The file without its reserved bytes.
  std::string finish();

 private:
  struct Open;

  std::unique_ptr<Open> open_;
};

}  // namespace kerf
