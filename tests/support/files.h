#pragma once

#include <gmock/gmock.h>

#include <cstdint>
#include <string>
#include <vector>

#include "core/error.h"
#include "core/file.h"

namespace kerf::test {

// A new folder that is removed with all it holds.
class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  const fs::path& path() const { return path_; }
  std::string operator/(const std::string& name) const { return (path_ / name).string(); }
  // Makes the file's folders too. Returns its path.
  std::string write(const std::string& name, std::string_view bytes) const;

 private:
  fs::path path_;
};

// Writes PREFIX.bin and PREFIX.idx, with the ids as `code` says, in two documents. Returns the first's path.
std::string write_tokens(const std::string& prefix, const std::vector<int64_t>& ids, uint8_t code = 8);

// The bytes of an index of sequences with these lengths. `documents` has the sequences at which they start,
// and then their number; by default each is a document.
std::string megatron_index(const std::vector<int64_t>& lengths, uint8_t code = 8,
                           std::vector<int64_t> documents = {});
// The bytes of one, with ids of 2 or 4 bytes.
std::string llmc_file(const std::vector<int64_t>& ids, int size);
// Little-endian, with `size` bytes each.
std::string packed(const std::vector<int64_t>& values, int size);

std::vector<int64_t> random_ids(int64_t count, int64_t vocab);

// `text` with its one `old` replaced.
std::string replaced(std::string text, std::string_view old, std::string_view fresh);

// NOLINTNEXTLINE(readability-identifier-naming): named as gmock's matchers are
inline auto RefusedWith(const std::string& words) {
  return testing::ThrowsMessage<InputError>(testing::HasSubstr(words));
}

}  // namespace kerf::test
