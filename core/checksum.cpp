#include "core/checksum.h"

#include <fmt/core.h>
#include <xxhash.h>
#ifdef KERF_XXHASH_DISPATCHES
#include <xxh_x86dispatch.h>  // turns the calls below into those that use the widest instructions at hand
#endif

#include <memory>
#include <new>
#include <vector>

namespace kerf {

uint64_t checksum_of_bytes(std::span<const std::byte> bytes) {
  return XXH3_64bits(bytes.data(), bytes.size());
}

uint64_t checksum_in_file(const File& file, std::initializer_list<Range> parts) {
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state(XXH3_createState(), XXH3_freeState);
  if (!state) throw std::bad_alloc();
  XXH3_64bits_reset(state.get());
  constexpr int64_t kMostAtOnce = 1 << 18;
  std::vector<std::byte> bytes;
  for (const Range part : parts) {
    for (int64_t at = part.begin; at < part.end; at += kMostAtOnce) {
      bytes.resize(std::min(kMostAtOnce, part.end - at));
      file.read_at(at, bytes);
      XXH3_64bits_update(state.get(), bytes.data(), bytes.size());
    }
  }
  return XXH3_64bits_digest(state.get());
}

std::string to_hexadecimal(uint64_t checksum) {
  return fmt::format("{:016x}", checksum);
}

}  // namespace kerf
