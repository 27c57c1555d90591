#include "data/tokenizer/bpe/bpe_model.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <utility>

#include "core/unicode.h"
#include "data/tokenizer/unicode/characters.h"

namespace kerf {
namespace {

constexpr size_t kLongestUncutWord = 32;
constexpr char32_t kNoEdge = ~char32_t{0};

}  // namespace

BpeModel::BpeModel(Vocabulary vocabulary, const BpeOptions& options)
    : vocabulary_(std::move(vocabulary)), options_(options), character_ids_(kTabled, kNoToken) {
  for (int32_t id = 0; id < vocabulary_.end_of_ids(); ++id) {
    const std::string* token = vocabulary_.token(id);
    if (token != nullptr && is_one_character(*token) && first_character(*token) < kTabled)
      character_ids_[first_character(*token)] = id;
  }
  for (int byte = 0; byte < 256; ++byte) {
    const auto id = options.falls_back ? vocabulary_.find(fmt::format("<0x{:02X}>", byte)) : std::nullopt;
    byte_token_ids_[byte] = id.value_or(kNoToken);
    // Gemma has no <0x09>, and needs none.
    const bool is_needed = byte < 0x80 ? character_ids_[byte] == kNoToken : byte < 0xf5 && byte >> 1 != 0x60;
    if (is_needed && !id) has_all_byte_tokens_ = false;
  }
}

void BpeModel::add_merge(int32_t left, int32_t right, int32_t joined) {
  merges_.add(left, right, joined);
  joints_.add(last_character(*vocabulary_.token(left)), first_character(*vocabulary_.token(right)));
  fmt::format_to(std::back_inserter(merges_described_), "{}+{}\n", left, right);
}

inline char32_t BpeModel::read_symbol(std::string_view word, size_t& at) const {
  return options_.is_byte_level ? character_of_byte(static_cast<uint8_t>(word[at++]))
                                : read_character(word, at);
}

inline int32_t BpeModel::id_of(char32_t symbol) const {
  if (symbol < kTabled) return character_ids_[symbol];
  std::string token;
  append_character(symbol, token);
  return vocabulary_.find(token).value_or(kNoToken);
}

// The character at one end of the tokens that a symbol starts as. An unknown symbol has none: it may fuse
// with its neighbour, or drop out and let others meet.
inline char32_t BpeModel::edge_of(char32_t symbol, char32_t of_byte_token) const {
  if (id_of(symbol) != kNoToken) return symbol;
  return has_all_byte_tokens_ ? of_byte_token : kNoEdge;
}

// A token is spelled as its parts are, so the first merge across a place would join these two edges.
inline bool BpeModel::may_join(char32_t before, char32_t after) const {
  const char32_t left = edge_of(before, '>');
  const char32_t right = edge_of(after, '<');
  return left == kNoEdge || right == kNoEdge || joints_.may_join(left, right);
}

void BpeModel::encode(std::string_view word, WordCache& cache, std::vector<int32_t>& ids) const {
  // With no pre-tokenizer a word is a whole document, so it is cut where no merge can cross.
  size_t begin = 0;
  const auto finish = [&](size_t end) {
    const std::string_view part(word.data() + begin, end - begin);
    cache.append(part, ids, [&] { merge(part, ids); });
    begin = end;
  };
  size_t at = word.size() <= kLongestUncutWord || options_.prefers_whole ? word.size() : 0;
  char32_t before = at == 0 ? read_symbol(word, at) : 0;
  while (begin < word.size()) {
    size_t end = at;
    while (end < word.size()) {
      const char32_t after = read_symbol(word, at);
      if (!may_join(std::exchange(before, after), after)) break;
      end = at;
    }
    finish(end);
  }
}

bool BpeModel::allows_cut(const Seam& seam) const {
  if (seam.lies == Seam::Lies::between_words) return true;
  if (options_.prefers_whole) return false;
  if (!options_.is_byte_level) return !may_join(seam.before, seam.after);
  std::string bytes;
  append_character(seam.before, bytes);
  size_t at = bytes.size() - 1;
  append_character(seam.after, bytes);
  const char32_t before = read_symbol(bytes, at);
  return !may_join(before, read_symbol(bytes, at));
}

bool BpeModel::append_byte_tokens(char32_t symbol, std::vector<int32_t>& ids) const {
  std::string bytes;
  append_character(symbol, bytes);
  const auto id_of_byte = [&](char byte) { return byte_token_ids_[static_cast<uint8_t>(byte)]; };
  if (std::ranges::any_of(bytes, [&](char byte) { return id_of_byte(byte) == kNoToken; })) return false;
  for (const char byte : bytes) ids.push_back(id_of_byte(byte));
  return true;
}

void BpeModel::merge(std::string_view word, std::vector<int32_t>& ids) const {
  if (options_.prefers_whole) {
    std::string spelled;
    if (options_.is_byte_level) append_spelled_bytes(word, spelled);
    if (const auto id = vocabulary_.find(options_.is_byte_level ? spelled : word)) return ids.push_back(*id);
  }
  const size_t first = ids.size();
  // As in the reference library, an unknown token waits for the next known character, and byte tokens pass
  // it.
  int32_t owed = kNoToken;
  for (size_t at = 0; at < word.size();) {
    const char32_t symbol = read_symbol(word, at);
    if (const int32_t id = id_of(symbol); id != kNoToken) {
      if (owed != kNoToken) ids.push_back(owed);
      owed = kNoToken;
      ids.push_back(id);
    } else if (!append_byte_tokens(symbol, ids)) {
      if (owed != kNoToken && !options_.fuses_unknown) ids.push_back(owed);
      owed = options_.unknown.value_or(kNoToken);
    }
  }
  if (owed != kNoToken) ids.push_back(owed);
  ids.resize(first + merges_.apply(std::span(ids).subspan(first)));
}

std::string BpeModel::describe() const {
  std::string rules =
      fmt::format("bpe {} {} {} {} {}\n", options_.is_byte_level, options_.falls_back, options_.prefers_whole,
                  options_.unknown.value_or(kNoToken), options_.unknown && options_.fuses_unknown);
  for (int32_t id = 0; id < vocabulary_.end_of_ids(); ++id) {
    if (const std::string* token = vocabulary_.token(id))
      fmt::format_to(std::back_inserter(rules), "{} {}:{}\n", id, token->size(), *token);
  }
  return rules + merges_described_;
}

}  // namespace kerf
