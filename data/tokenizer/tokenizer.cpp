#include "data/tokenizer/tokenizer.h"

#include <charconv>

#include "core/file_names.h"
#include "core/input_limits.h"
#include "core/unicode.h"
#include "data/tokenizer/json/tokenizer_json.h"
#include "data/tokenizer/sentencepiece_model.h"

namespace kerf {

namespace {

class ByteEncoder final : public Encoder {
 public:
  void encode(std::string_view text, bool /*continues*/, std::vector<int32_t>& ids) override {
    const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
    ids.insert(ids.end(), bytes, bytes + text.size());
  }
};

}  // namespace

std::vector<int32_t> Tokenizer::encode(std::string_view text) const {
  if (const size_t at = find_invalid_utf8(text); at != std::string_view::npos) {
    throw InputError("the text is not UTF-8: it has the byte {:#04x} at offset {}",
                     static_cast<unsigned char>(text[at]), at);
  }
  std::vector<int32_t> ids;
  encoder()->encode(text, false, ids);
  return ids;
}

std::optional<int32_t> id_in_digits(const std::string& token) {
  int32_t number = 0;
  const char* end = token.data() + token.size();
  const auto read = std::from_chars(token.data(), end, number);
  return read.ec == std::errc() && read.ptr == end ? std::optional(number) : std::nullopt;
}

int32_t id_of_token(const Tokenizer& tokenizer, const std::string& token, std::string_view key) {
  if (const std::optional<int32_t> number = id_in_digits(token)) {
    if (0 <= *number && *number < tokenizer.vocab()) return *number;
    throw InputError("{} names the id {}, but the tokenizer has {} ids", key, *number, tokenizer.vocab());
  }
  if (const std::optional<int32_t> id = tokenizer.find(token)) return *id;
  throw InputError("{} names '{}', which is not one token of the tokenizer; give its text or its id", key,
                   printable(token));
}

std::optional<std::vector<int32_t>> named_start(const Tokenizer* tokenizer, const std::string& bos,
                                                std::string_view key) {
  if (lower_case(bos) == "auto") return std::nullopt;
  if (lower_case(bos) == "none") return std::vector<int32_t>();
  if (tokenizer != nullptr) return std::vector{id_of_token(*tokenizer, bos, key)};
  if (const int32_t id = id_in_digits(bos).value_or(-1); id >= 0) return std::vector{id};
  throw InputError("{}={} needs a tokenizer; give the token's id, or set data.tokenizer", key, bos);
}

std::vector<int32_t> start_of_document_of(const Tokenizer& tokenizer, const proto::TokenizerInfo& info) {
  if (!info.has_start()) return tokenizer.start_of_document();
  return {info.start().ids().begin(), info.start().ids().end()};
}

std::optional<int32_t> end_of_document_of(const Tokenizer& tokenizer, const proto::TokenizerInfo& info) {
  if (!info.has_eod()) return tokenizer.end_of_document();
  const std::optional<int32_t> number = id_in_digits(info.eod());
  return number ? number : tokenizer.find(info.eod());
}

std::unique_ptr<Encoder> ByteTokenizer::encoder() const {
  return std::make_unique<ByteEncoder>();
}

std::optional<int32_t> ByteTokenizer::find(std::string_view token) const {
  return token.size() == 1 ? std::optional<int32_t>(static_cast<uint8_t>(token[0])) : std::nullopt;
}

// Any bytes will do.
std::vector<int32_t> ByteTokenizer::encode(std::string_view text) const {
  std::vector<int32_t> ids;
  ByteEncoder().encode(text, false, ids);
  return ids;
}

std::string ByteTokenizer::decode(int32_t id) const {
  return 0 <= id && id < kEndOfDocument ? std::string(1, static_cast<char>(id)) : std::string();
}

std::unique_ptr<Tokenizer> open_tokenizer(const fs::path& path, const proto::TokenizerInfo& info) {
  if (info.kind() == ByteTokenizer::kName) return std::make_unique<ByteTokenizer>();
  const std::optional<int32_t> end = info.eos_ids().empty() ? std::nullopt : std::optional(info.eos_ids(0));
  if (!fs::is_directory(path))
    return has_extension(path, ".model") ? read_sentencepiece_model(path, end, true)
                                         : read_tokenizer_json(path, end, info.stands_alone());
  if (fs::exists(path / "tokenizer.json"))
    return read_tokenizer_json(path / "tokenizer.json", end, info.stands_alone());
  if (fs::exists(path / "tokenizer.model"))
    return read_sentencepiece_model(path / "tokenizer.model", end, info.stands_alone());
  if (fs::exists(path / "vocab.json")) {
    throw UnsupportedTokenizer(
        "{} has a vocab.json, but kerf reads only a tokenizer.json or a tokenizer.model", path.string());
  }
  // This id is all that an export of kerf 0.1 has of the bytes tokenizer.
  if (!info.has_kind() && end == ByteTokenizer::kEndOfDocument) return std::make_unique<ByteTokenizer>();
  throw UnsupportedTokenizer("{} has no tokenizer files", path.string());
}

}  // namespace kerf
