#include "data/tokenizer/byte_level_bpe.h"

#include <unordered_map>

#include "core/range.h"
#include "data/text/utf8.h"

namespace kerf {
namespace {

constexpr size_t kMostRememberedWords = 1 << 16;

// The printable bytes of Latin-1 keep their characters, and the rest take those from U+0100 on, in order.
constexpr std::array<int, 256> kCharacterOfByte = [] {
  std::array<int, 256> characters{};
  for (int byte = 0, spare = 0x100; byte < 256; ++byte) {
    const bool is_printable = (byte > ' ' && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
    characters[byte] = is_printable ? byte : spare++;
  }
  return characters;
}();

// -1 for characters that spell no byte. It covers all that UTF-8 writes in one or two bytes.
constexpr std::array<int, 0x800> kByteOfCharacter = [] {
  std::array<int, 0x800> bytes{};
  bytes.fill(-1);
  for (int byte = 0; byte < 256; ++byte) bytes[kCharacterOfByte[byte]] = byte;
  return bytes;
}();

}  // namespace

std::string spell_byte(uint8_t byte) {
  const int character = kCharacterOfByte[byte];
  if (character < 0x80) return {static_cast<char>(character)};
  return {static_cast<char>(0xc0 | character >> 6), static_cast<char>(0x80 | (character & 0x3f))};
}

std::string bytes_of_token(const std::string& token) {
  std::string bytes;
  for (size_t at = 0; at < token.size(); ++at) {
    int character = static_cast<unsigned char>(token[at]);
    if (character >= 0xe0) return token;
    if (character >= 0x80) character = (character & 0x1f) << 6 | (token[++at] & 0x3f);
    if (kByteOfCharacter[character] < 0) return token;
    bytes += static_cast<char>(kByteOfCharacter[character]);
  }
  return bytes;
}

std::vector<int32_t> ByteLevelBpe::encode(std::string_view text) const {
  if (const size_t at = find_invalid_utf8(text); at != std::string_view::npos) {
    throw InputError("the text is not UTF-8: it has the byte {:#04x} at offset {}",
                     static_cast<unsigned char>(text[at]), at);
  }
  std::vector<int32_t> ids;
  parts_.raw_tokens.encode(text, ids, [&](std::string_view rest) {
    parts_.normalized_tokens.encode(rest, ids, [&](std::string_view plain) {
      if (!parts_.adds_prefix_space || plain.starts_with(' ')) return encode_words(plain, ids);
      encode_words(" " + std::string(plain), ids);
    });
  });
  return ids;
}

void ByteLevelBpe::encode_words(std::string_view text, std::vector<int32_t>& ids) const {
  std::unordered_map<std::string_view, Range> seen;  // where in `ids` a word's tokens are already
  std::vector<int32_t> symbols;
  splitter_.split(text, [&](std::string_view word) {
    if (const auto found = seen.find(word); found != seen.end()) {
      for (int64_t at = found->second.begin; at < found->second.end; ++at) ids.push_back(ids[at]);
      return;
    }
    symbols.clear();
    for (const char byte : word) {
      if (const auto id = parts_.byte_ids[static_cast<unsigned char>(byte)]) symbols.push_back(*id);
    }
    const int64_t first = std::ssize(ids);
    parts_.merges.apply(symbols, ids);
    if (seen.size() == kMostRememberedWords) seen.clear();
    seen.emplace(word, Range{first, std::ssize(ids)});
  });
}

std::unique_ptr<Encoder> ByteLevelBpe::encoder() const {
  struct Whole final : Encoder {
    explicit Whole(const Tokenizer& owner) : tokenizer(owner) {}
    void encode(std::string_view text, bool /*continues*/, std::vector<int32_t>& ids) override {
      for (const int32_t id : tokenizer.encode(text)) ids.push_back(id);
    }
    const Tokenizer& tokenizer;
  };
  return std::make_unique<Whole>(*this);
}

std::optional<int32_t> ByteLevelBpe::find(std::string_view token) const {
  for (int32_t id = 0; id < vocab(); ++id) {
    if (parts_.token_bytes[id] == token) return id;
  }
  return std::nullopt;
}

std::string ByteLevelBpe::decode(int32_t id) const {
  return 0 <= id && id < vocab() ? parts_.token_bytes[id] : std::string();
}

}  // namespace kerf
