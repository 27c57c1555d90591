#include "data/token_file.h"

#include <array>
#include <cstring>

#include "core/error.h"
#include "data/megatron_index.h"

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
        "nanoGPT "
        "writes, set data.format=nanogpt",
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

// Any file could be read as bare ids, so the signs of the other kinds count against it.
IdType check_bare_ids(const SteadyFile& file) {
  const auto refuse = [&](std::string_view why) {
    throw InputError("{} is declared as nanogpt, but {}", file.path().string(), why);
  };
  if (find_llmc_kind(file) != nullptr) refuse("starts with llm.c's header; leave its format to kerf");
  if (fs::exists(partner_of(file.path(), ".idx"))) refuse("has a Megatron index; leave its format to kerf");
  if (file.size() % 2 != 0)
    refuse(fmt::format("its {} bytes are no whole number of 16-bit ids", file.size()));
  return {2, false};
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
  TokenFile(const DataFile& file, bool stays_open) : ids_(file.path, stays_open) {
    if (file.format == proto::DATA_FORMAT_MEGATRON) {
      type_ = index_.emplace(partner_of(file.path, ".idx"), ids_, stays_open).type();
    } else if (file.format == proto::DATA_FORMAT_LLMC) {
      type_ = read_llmc_header(ids_);
      header_bytes_ = kLlmcHeaderBytes;
      documents_ = Documents::start_with_mark;
    } else {
      type_ = check_bare_ids(ids_);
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

  Documents documents() const override { return documents_; }
  void find_starts(Range tokens, std::vector<int64_t>& starts) const override {
    if (index_) index_->find_starts(tokens, starts);
  }

 private:
  SteadyFile ids_;
  std::optional<MegatronIndex> index_;
  IdType type_;
  int64_t header_bytes_ = 0;
  Documents documents_ = Documents::listed;
};

}  // namespace

std::unique_ptr<TokenSource> open_token_file(const DataFile& file, bool stays_open) {
  return std::make_unique<TokenFile>(file, stays_open);
}

}  // namespace kerf
