#include "data/token_file.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "core/error.h"
#include "core/git_lfs.h"
#include "data/megatron_index.h"
#include "data/npy_header.h"
#include "proto/fields.h"

namespace kerf {
namespace {

constexpr int64_t kLlmcHeaderBytes = 1024;

struct LlmcKind {
  int32_t magic;
  int32_t version;
  IdType type;
};
constexpr std::array<LlmcKind, 2> kLlmcKinds{{{20240520, 1, {2, false}}, {20240801, 7, {4, false}}}};

const LlmcKind* find_llmc_kind(const SteadyFile& file) {
  const int32_t magic = file.size() < 4 ? 0 : file.load<int32_t>(0);
  for (const LlmcKind& kind : kLlmcKinds) {
    if (kind.magic == magic) return &kind;
  }
  return nullptr;
}

IdType read_llmc_header(const SteadyFile& file) {
  const std::string path = file.path().string();
  const LlmcKind* kind = find_llmc_kind(file);
  if (kind == nullptr) {
    throw InputError(
        "cannot read {}: No such file, and {} has no llm.c header either; if it is bare 16-bit ids, as "
        "nanoGPT writes, set data.format=nanogpt, and for 32-bit ones data.format=uint32",
        partner_of(path, ".idx").string(), path);
  }
  if (file.size() < kLlmcHeaderBytes) throw InputError("{} is cut short, inside its llm.c header", path);
  if (const auto version = file.load<int32_t>(4); version != kind->version)
    throw InputError("{} has llm.c's version {}, and kerf reads version {}", path, version, kind->version);
  const auto tokens = file.load<uint32_t>(8);
  if (const int64_t described = kLlmcHeaderBytes + tokens * kind->type.bytes; described != file.size()) {
    throw InputError("{} has {} bytes, but its header describes {} tokens in {}; it is cut short or damaged",
                     path, file.size(), tokens, described);
  }
  return kind->type;
}

// Ids of twice the width would read as each id's low half, and then a high half that is 0 or nearly so.
bool looks_twice_as_wide(const SteadyFile& file, int64_t width) {
  constexpr int64_t kMostPairs = 4096;
  constexpr uint32_t kHighHalves = 16;  // of a million 32-bit ids
  const int64_t pairs = std::min(kMostPairs, file.size() / (2 * width));
  if (file.size() % (2 * width) != 0) return false;
  std::vector<std::byte> bytes(pairs * 2 * width);
  file.read_at(0, bytes);
  std::array<uint32_t, 2> largest{};
  for (int64_t i = 0; i < 2 * pairs; ++i) {
    uint32_t half = 0;
    std::memcpy(&half, &bytes[i * width], width);
    largest.at(i % 2) = std::max(largest.at(i % 2), half);
  }
  const auto [low, high] = largest;
  if (high == 0) return pairs >= 4 && low > 0;
  return width == 2 && pairs >= 8 && high < kHighHalves && low >= kHighHalves * kHighHalves;
}

// Any file could be read as bare ids, so the signs of the other kinds count against it.
IdType check_bare_ids(const SteadyFile& file, proto::DataFormat format) {
  const int64_t width = format == proto::DATA_FORMAT_UINT32 ? 4 : 2;
  const auto refuse = [&](std::string_view why) {
    throw InputError("{} is declared as {}, but {}", file.path().string(),
                     proto::word_for(proto::DataFormat_descriptor()->FindValueByNumber(format)), why);
  };
  if (find_llmc_kind(file) != nullptr) refuse("starts with llm.c's header; leave its format to kerf");
  if (has_npy_header(file)) refuse("starts with NumPy's header; set its format to npy");
  if (fs::exists(partner_of(file.path(), ".idx"))) refuse("has a Megatron index; leave its format to kerf");
  if (file.size() % width != 0)
    refuse(fmt::format("its {} bytes are no whole number of {}-bit ids", file.size(), 8 * width));
  if (looks_twice_as_wide(file, width)) {
    refuse(width == 2 ? "every second value is 0 or nearly so, as in 32-bit ids; set its format to uint32"
                      : "every second value is 0, as in 64-bit ids; save them with numpy.save");
  }
  return {width, false};
}

// The narrow ids lie at the start of the same memory, so the last is widened first.
template <class T>
void widen_in_place(std::span<int64_t> ids) {
  const std::byte* bytes = std::as_bytes(ids).data();
  for (size_t i = ids.size(); i-- > 0;) {
    T id{};
    std::memcpy(&id, bytes + i * sizeof(T), sizeof(T));
    ids[i] = id;
  }
}

class TokenFile final : public TokenSource {
 public:
  TokenFile(const DataFile& file, bool stays_open)
      : ids_(file.path, stays_open), sample_len_(file.record ? file.record->examples().sample_len() : 0) {
    refuse_lfs_pointer(file.path);
    if (file.format == proto::DATA_FORMAT_MEGATRON) {
      type_ = index_.emplace(partner_of(file.path, ".idx"), ids_, stays_open).type();
    } else if (file.format == proto::DATA_FORMAT_LLMC) {
      type_ = read_llmc_header(ids_);
      header_bytes_ = kLlmcHeaderBytes;
      documents_ = Documents::start_with_mark;
    } else if (file.format == proto::DATA_FORMAT_NPY) {
      const NpyHeader header = read_npy_header(ids_);
      type_ = header.type;
      header_bytes_ = header.bytes;
      documents_ = Documents::end_with_mark;
    } else {
      type_ = check_bare_ids(ids_, file.format);
      documents_ = Documents::end_with_mark;
    }
  }

  std::string path() const override { return ids_.path().string(); }
  int64_t size() const override { return (ids_.size() - header_bytes_) / type_.bytes; }

  void read(int64_t first, std::span<int64_t> ids) const override {
    ids_.read_at(header_bytes_ + first * type_.bytes,
                 std::as_writable_bytes(ids).first(ids.size() * type_.bytes));
    if (type_.bytes == 1) widen_in_place<uint8_t>(ids);
    if (type_.bytes == 2) (type_.is_signed ? widen_in_place<int16_t> : widen_in_place<uint16_t>)(ids);
    if (type_.bytes == 4) (type_.is_signed ? widen_in_place<int32_t> : widen_in_place<uint32_t>)(ids);
  }

  int64_t sample_len() const override { return sample_len_; }
  Documents documents() const override { return documents_; }
  void find_starts(Range tokens, std::vector<int64_t>& starts) const override {
    if (index_) index_->find_starts(tokens, starts);
  }

  const MegatronIndex& index() const { return index_.value(); }  // NOLINT(bugprone-unchecked-optional-access)

 private:
  SteadyFile ids_;
  int64_t sample_len_;
  std::optional<MegatronIndex> index_;
  IdType type_;
  int64_t header_bytes_ = 0;
  Documents documents_ = Documents::listed;
};

class StartedDocuments final : public TokenSource {
 public:
  StartedDocuments(const DataFile& file, std::vector<int32_t> start, bool stays_open)
      : file_(file, stays_open), start_(std::move(start)), documents_(file_.index().documents()) {}

  std::string path() const override { return file_.path(); }
  int64_t size() const override { return file_.size() + documents_ * std::ssize(start_); }

  void read(int64_t first, std::span<int64_t> ids) const override {
    for (int64_t document = document_at(first); !ids.empty(); ++document) {
      const int64_t begin = start_of(document);
      for (; !ids.empty() && first < begin + std::ssize(start_); ids = ids.subspan(1))
        ids.front() = start_.at(first++ - begin);
      const int64_t count = std::clamp<int64_t>(start_of(document + 1) - first, 0, std::ssize(ids));
      file_.read(first - (document + 1) * std::ssize(start_), ids.first(count));
      first += count;
      ids = ids.subspan(count);
    }
  }

  void find_starts(Range tokens, std::vector<int64_t>& starts) const override {
    for (int64_t document = document_at(tokens.begin); start_of(document) < tokens.end; ++document) {
      if (const int64_t begin = start_of(document); begin >= tokens.begin) starts.push_back(begin);
    }
  }

 private:
  int64_t start_of(int64_t document) const {
    return document < documents_ ? file_.index().start_of_document(document) + document * std::ssize(start_)
                                 : size();
  }

  int64_t document_at(int64_t token) const {
    Range candidates{0, documents_};
    while (candidates.size() > 1) {
      const int64_t middle = candidates.begin + candidates.size() / 2;
      (start_of(middle) <= token ? candidates.begin : candidates.end) = middle;
    }
    return candidates.begin;
  }

  TokenFile file_;
  std::vector<int32_t> start_;
  int64_t documents_;
};

}  // namespace

std::unique_ptr<TokenSource> open_with_starts(const DataFile& file, std::vector<int32_t> start,
                                              bool stays_open) {
  return std::make_unique<StartedDocuments>(file, std::move(start), stays_open);
}

std::unique_ptr<TokenSource> open_token_file(const DataFile& file, bool stays_open) {
  return std::make_unique<TokenFile>(file, stays_open);
}

}  // namespace kerf
