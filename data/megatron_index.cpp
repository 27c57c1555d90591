#include "data/megatron_index.h"

#include <array>

#include "core/error.h"

namespace kerf {
namespace {

constexpr int64_t kIndexHeaderBytes = 34;

std::optional<IdType> type_of_code(uint8_t code) {
  switch (code) {
    case 1: return IdType{1, false};
    case 3: return IdType{2, true};
    case 4: return IdType{4, true};
    case 5: return IdType{8, true};
    case 8: return IdType{2, false};
    default: return std::nullopt;
  }
}

InputError broken_index(const SteadyFile& file, std::string_view why) {
  return InputError("{} {}", file.path().string(), why);
}

}  // namespace

MegatronIndex::MegatronIndex(const fs::path& path, const SteadyFile& ids, bool stays_open)
    : file_(path, stays_open), id_bytes_(ids.size()) {
  constexpr std::array<char, 9> kMagic{"MMIDIDX\0"};
  if (file_.size() < kIndexHeaderBytes || file_.load<std::array<char, 9>>(0) != kMagic)
    throw broken_index(file_, "is not a Megatron index");
  if (const auto version = file_.load<uint64_t>(9); version != 1)
    throw broken_index(file_, fmt::format("has version {}, and kerf reads version 1", version));
  const auto code = file_.load<uint8_t>(17);
  const std::optional<IdType> type = type_of_code(code);
  if (!type) throw broken_index(file_, fmt::format("has type code {}, which is not for token ids", code));
  type_ = *type;

  const auto sequences = file_.load<uint64_t>(18);
  const auto marks = file_.load<uint64_t>(26);
  const auto room = static_cast<uint64_t>(file_.size() - kIndexHeaderBytes);
  if (sequences > room / 12 || marks > (room - 12 * sequences) / 8) {
    throw broken_index(
        file_, fmt::format("is cut short: {} bytes cannot describe {} sequences", file_.size(), sequences));
  }
  sequences_ = static_cast<int64_t>(sequences);
  document_marks_ = static_cast<int64_t>(marks);

  uint64_t described = 0;
  if (sequences_ > 0) {
    if (offset_of_sequence(0) != 0) throw broken_index(file_, "does not start at the first token");
    described = static_cast<uint64_t>(offset_of_sequence(sequences_ - 1)) +
                file_.load<uint32_t>(kIndexHeaderBytes + 4 * (sequences_ - 1)) * type_.bytes;
  }
  if (described != static_cast<uint64_t>(id_bytes_) || id_bytes_ % type_.bytes != 0) {
    throw broken_index(file_,
                       fmt::format("describes {} bytes, but {} has {}; one is cut short, or they are no pair",
                                   described, ids.path().string(), id_bytes_));
  }
}

int64_t MegatronIndex::offset_of_sequence(int64_t sequence) const {
  return file_.load<int64_t>(kIndexHeaderBytes + 4 * sequences_ + 8 * sequence);
}

int64_t MegatronIndex::start_of_document(int64_t document) const {
  const auto sequence = file_.load<int64_t>(kIndexHeaderBytes + 12 * sequences_ + 8 * document);
  if (sequence < 0 || sequence > sequences_)
    throw broken_index(
        file_, fmt::format("starts document {} at sequence {} of {}", document, sequence, sequences_));
  const int64_t offset = sequence == sequences_ ? id_bytes_ : offset_of_sequence(sequence);
  if (offset < 0 || offset > id_bytes_ || offset % type_.bytes != 0)
    throw broken_index(file_,
                       fmt::format("puts sequence {} at byte {}, where no id starts", sequence, offset));
  return offset / type_.bytes;
}

void MegatronIndex::find_starts(Range tokens, std::vector<int64_t>& starts) const {
  if (document_marks_ == 0) throw broken_index(file_, "lists no documents, so they cannot be masked");
  Range candidates{0, document_marks_};
  while (!candidates.empty()) {
    const int64_t middle = candidates.begin + candidates.size() / 2;
    if (start_of_document(middle) < tokens.begin) {
      candidates.begin = middle + 1;
    } else {
      candidates.end = middle;
    }
  }
  int64_t earliest = tokens.begin;
  for (int64_t document = candidates.begin; document < document_marks_; ++document) {
    const int64_t start = start_of_document(document);
    if (start < earliest) throw broken_index(file_, fmt::format("has document {} out of order", document));
    if (start >= tokens.end) break;
    starts.push_back(earliest = start);
  }
}

}  // namespace kerf
