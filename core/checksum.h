#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "core/file.h"
#include "core/range.h"

// All checksums are XXH3's of 64 bits, with no seed.
namespace kerf {

uint64_t checksum_of_bytes(std::span<const std::byte> bytes);

template <class Contiguous>
uint64_t checksum_of(const Contiguous& values) {
  return checksum_of_bytes(std::as_bytes(std::span(values)));
}

// Of these ranges of its bytes, joined. It holds little of them in memory.
uint64_t checksum_in_file(const File& file, std::initializer_list<Range> parts);

// Sixteen digits, as manifests have them.
std::string to_hexadecimal(uint64_t checksum);

}  // namespace kerf
