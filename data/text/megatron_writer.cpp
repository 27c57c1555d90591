#include "data/text/megatron_writer.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <string>

#include "core/error.h"

namespace kerf {
namespace {

constexpr int64_t kFirstLengthAt = 34;  // after the header
constexpr int64_t kEntriesAtOnce = 1 << 16;

template <class Contiguous>
void write_numbers(const File& file, const Contiguous& numbers) {
  file.write({reinterpret_cast<const char*>(numbers.data()), std::span(numbers).size_bytes()});
}

}  // namespace

MegatronWriter::MegatronWriter(const fs::path& bin, const fs::path& idx, int32_t vocab,
                               int32_t longest_sequence)
    : bin_(bin, File::Mode::replace),
      idx_(idx, File::Mode::replace),
      is_narrow_(vocab < 65'500),
      longest_sequence_(longest_sequence) {
  idx_.write(std::string(kFirstLengthAt, '\0'));
}

void MegatronWriter::write(std::span<const int32_t> ids, std::span<const size_t> document_ends) {
  if (is_narrow_) {
    narrow_ids_.assign(ids.begin(), ids.end());
    write_numbers(bin_, narrow_ids_);
  } else {
    write_numbers(bin_, ids);
  }
  std::vector<int32_t> lengths;
  for (const size_t end : document_ends) {
    int64_t length = tokens_ + static_cast<int64_t>(end) - document_start_;
    document_start_ += length;
    for (; length > longest_sequence_; length -= longest_sequence_) {
      lengths.push_back(longest_sequence_);
      continuations_.push_back(sequences_ + std::ssize(lengths));
    }
    lengths.push_back(static_cast<int32_t>(length));
  }
  write_numbers(idx_, lengths);
  sequences_ += std::ssize(lengths);
  tokens_ += std::ssize(ids);
}

void MegatronWriter::finish() {
  ensure(document_start_ == tokens_, "{} ends inside a document", bin_.path().string());
  write_offsets();
  write_document_starts();
  ensure(::lseek(idx_.descriptor(), 0, SEEK_SET) == 0, "cannot seek in {}", idx_.path().string());
  idx_.write({"MMIDIDX\0\0", 9});
  write_numbers(idx_, std::array<int64_t, 1>{1});  // the version
  idx_.write(is_narrow_ ? "\x08" : "\x04");
  write_numbers(idx_, std::array{sequences_, sequences_ - std::ssize(continuations_) + 1});
  bin_.sync();
  idx_.sync();
}

// They follow from the lengths, which are read back.
void MegatronWriter::write_offsets() const {
  const File written(idx_.path(), File::Mode::read);
  int64_t offset = 0;
  for (int64_t first = 0; first < sequences_; first += kEntriesAtOnce) {
    std::vector<int32_t> lengths(std::min(kEntriesAtOnce, sequences_ - first));
    written.read_at(kFirstLengthAt + 4 * first, std::as_writable_bytes(std::span(lengths)));
    std::vector<int64_t> offsets;
    for (const int64_t length : lengths) {
      offsets.push_back(offset);
      offset += length * (is_narrow_ ? 2 : 4);
    }
    write_numbers(idx_, offsets);
  }
}

void MegatronWriter::write_document_starts() const {
  for (int64_t first = 0; first <= sequences_; first += kEntriesAtOnce) {
    std::vector<int64_t> starts;
    for (int64_t sequence = first; sequence < std::min(first + kEntriesAtOnce, sequences_ + 1); ++sequence) {
      if (!std::ranges::binary_search(continuations_, sequence)) starts.push_back(sequence);
    }
    write_numbers(idx_, starts);
  }
}

}  // namespace kerf
