#include "tests/support/files.h"

#include <cstdlib>
#include <map>
#include <numeric>

#include "core/random.h"

namespace kerf::test {
namespace {

int size_of_code(uint8_t code) {
  return std::map<int, int>{{1, 1}, {3, 2}, {4, 4}, {5, 8}, {8, 2}}.at(code);
}

}  // namespace

Scratch::Scratch() {
  std::string pattern = (fs::temp_directory_path() / "kerf-test-XXXXXX").string();
  ensure(::mkdtemp(pattern.data()) != nullptr, "cannot make {}", pattern);
  path_ = pattern;
}

Scratch::~Scratch() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

std::string Scratch::write(const std::string& name, std::string_view bytes) const {
  make_folder((path_ / name).parent_path());
  File(path_ / name, File::Mode::replace).write(bytes);
  return *this / name;
}

std::string packed(const std::vector<int64_t>& values, int size) {
  std::string bytes;
  for (const int64_t value : values) {
    for (int i = 0; i < size; ++i) bytes += static_cast<char>(value >> (8 * i));
  }
  return bytes;
}

std::string megatron_index(const std::vector<int64_t>& lengths, uint8_t code,
                           std::vector<int64_t> documents) {
  if (documents.empty()) {
    documents.resize(lengths.size() + 1);
    std::iota(documents.begin(), documents.end(), 0);
  }
  std::vector<int64_t> offsets(lengths.size());
  for (size_t i = 1; i < lengths.size(); ++i)
    offsets[i] = offsets[i - 1] + lengths[i - 1] * size_of_code(code);
  return std::string("MMIDIDX\0\0", 9) + packed({1}, 8) + packed({code}, 1) +
         packed({std::ssize(lengths), std::ssize(documents)}, 8) + packed(lengths, 4) + packed(offsets, 8) +
         packed(documents, 8);
}

std::string write_tokens(const std::string& prefix, const std::vector<int64_t>& ids, uint8_t code) {
  const int64_t first = std::ssize(ids) / 3;
  File(prefix + ".bin", File::Mode::replace).write(packed(ids, size_of_code(code)));
  File(prefix + ".idx", File::Mode::replace).write(megatron_index({first, std::ssize(ids) - first}, code));
  return prefix + ".bin";
}

std::string llmc_file(const std::vector<int64_t>& ids, int size) {
  std::vector<int64_t> header{size == 2 ? 20240520 : 20240801, size == 2 ? 1 : 7, std::ssize(ids)};
  header.resize(256);
  return packed(header, 4) + packed(ids, size);
}

std::vector<int64_t> random_ids(int64_t count, int64_t vocab) {
  const Random random(count, "test ids");
  std::vector<int64_t> ids(count);
  for (int64_t i = 0; i < count; ++i) ids[i] = static_cast<int64_t>(random.bits(i) % vocab);
  return ids;
}

std::string replaced(std::string text, std::string_view old, std::string_view fresh) {
  const size_t at = text.find(old);
  ensure(at != std::string::npos, "the text has no {}", old);
  return text.replace(at, old.size(), fresh);
}

}  // namespace kerf::test
