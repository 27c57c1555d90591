#include "data/tokenizer/added_tokens.h"

#include <algorithm>

namespace kerf {
namespace {

// Unicode's White_Space.
constexpr std::array<std::string_view, 25> kSpaces{
    " ",      "\t",     "\n",     "\v",     "\f",     "\r",     "\xc2\x85", "\u00a0", "\u1680",
    "\u2000", "\u2001", "\u2002", "\u2003", "\u2004", "\u2005", "\u2006",   "\u2007", "\u2008",
    "\u2009", "\u200a", "\u2028", "\u2029", "\u202f", "\u205f", "\u3000"};

enum class Side : uint8_t { start, end };

// How many bytes of white space the text has on that side.
size_t count_space(std::string_view text, Side side) {
  for (size_t count = 0;;) {
    const auto* space = std::ranges::find_if(kSpaces, [&](std::string_view one) {
      return side == Side::start ? text.substr(count).starts_with(one)
                                 : text.substr(0, text.size() - count).ends_with(one);
    });
    if (space == kSpaces.end()) return count;
    count += space->size();
  }
}

}  // namespace

void AddedTokens::add(AddedToken token) {
  std::vector<AddedToken>& rivals = by_first_byte_[static_cast<unsigned char>(token.content.front())];
  const auto place = std::ranges::partition_point(
      rivals, [&](const AddedToken& rival) { return rival.content.size() >= token.content.size(); });
  rivals.insert(place, std::move(token));
}

const AddedToken* AddedTokens::find_at_start(std::string_view text) const {
  for (const AddedToken& token : by_first_byte_[static_cast<unsigned char>(text.front())]) {
    if (text.starts_with(token.content)) return &token;
  }
  return nullptr;
}

void AddedTokens::encode(std::string_view text, std::vector<int32_t>& ids,
                         const std::function<void(std::string_view)>& encode_rest) const {
  // As in the reference library, the search goes on from a token's own end, and not from that of the space
  // that it swallows. So `done` may lie beyond `at`.
  size_t done = 0;
  for (size_t at = 0; at < text.size();) {
    const AddedToken* token = find_at_start(text.substr(at));
    if (token == nullptr) {
      ++at;
      continue;
    }
    std::string_view before = text.substr(done, at - std::min(at, done));
    if (token->strips_left) before.remove_suffix(count_space(before, Side::end));
    if (!before.empty()) encode_rest(before);
    ids.push_back(token->id);
    at += token->content.size();
    done = token->strips_right ? std::max(done, at) : at;
    if (token->strips_right) done += count_space(text.substr(done), Side::start);
  }
  if (done < text.size()) encode_rest(text.substr(done));
}

}  // namespace kerf
