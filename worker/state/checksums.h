#pragma once

#include <string>
#include <vector>

#include "worker/state/parameter_store.h"

namespace kerf {

// Adds to 32 bits on the device. `values` are one of the piece's states, or a copy of its weights.
void add_checksum(Device& device, const Piece& piece, const Tensor& values, const Tensor& total);

// Some such totals.
class Checksums {
 public:
  Checksums(Device& device, int64_t count);

  void add(int64_t index, const Piece& piece, const Tensor& values) const {
    add_checksum(device_, piece, values, totals_.row_slice({index, index + 1}));
  }
  std::vector<uint32_t> read() const;

 private:
  Device& device_;
  DeviceMemory memory_;
  Tensor totals_;
};

// A rank's term of a step's digest is written as the whole is.
std::string digest_text(uint32_t checksum);
std::string sum_of_digests(const std::string& one, const std::string& other);

}  // namespace kerf
