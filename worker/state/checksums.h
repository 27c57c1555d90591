#pragma once

#include <string>
#include <vector>

#include "worker/state/parameter_store.h"

namespace kerf {

// Some sums of SliceChecksums, which are worked out on the device.
class Checksums {
 public:
  Checksums(Device& device, int64_t count);

  // `values` are one of the piece's states, or a copy of its weights.
  void add(int64_t index, const Piece& piece, const Tensor& values) const;
  // Waits for the device, and starts afresh.
  std::vector<uint32_t> take() const;

 private:
  Device& device_;
  DeviceMemory memory_;
  Tensor totals_;
};

// A rank's term of a step's digest is written as the whole is.
std::string digest_text(uint32_t checksum);
std::string sum_of_digests(const std::string& one, const std::string& other);

}  // namespace kerf
