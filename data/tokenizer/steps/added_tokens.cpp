#include "data/tokenizer/steps/added_tokens.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "core/unicode.h"
#include "data/tokenizer/bpe/pair_map.h"
#include "data/tokenizer/unicode/characters.h"

namespace kerf {
namespace {

class AddedTokensStep final : public TextStep {
 public:
  explicit AddedTokensStep(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
    for (const AddedToken& token : tokens_) {
      add_to_trie(token);
      add_joints(token);
    }
    if (std::ranges::count(is_first_byte_, true) == 1)
      only_first_byte_ = tokens_.front().content.substr(0, 1);
  }

  // As in the reference library, the search goes on from a token's own end, and not from that of the space
  // that it swallows. So `done` may lie beyond `at`.
  void apply(std::string_view text, TextStart start, StepState& state) const override {
    size_t done = 0;
    size_t spaces_end = 0;  // of the last run that a token swallowed on its right
    for (size_t at = find_first_byte(text, 0); at < text.size(); at = find_first_byte(text, at)) {
      const AddedToken* token = longest_at_start(text.substr(at));
      size_t begin = at;
      at += token == nullptr ? 1 : token->content.size();
      if (token == nullptr || (token->is_whole_word && touches_word(text, begin, at))) continue;
      size_t end = at;
      if (token->strips_right) {
        if (at > spaces_end) spaces_end = at + count_leading_space(text.substr(at));
        end = spaces_end;
      }
      if (token->strips_left)
        begin = begin < done ? done : begin - count_trailing_space(text.substr(done, begin - done));
      if (done < begin) state.pass(text, start, done, begin);
      if (begin < end) state.next->take_id(token->id);
      done = end;
    }
    state.pass(text, start, done, text.size());
  }

  // No token may span the seam, end at it, or look across it.
  bool allows_cut(Seam& seam) const override {
    return !joints_.may_join(seam.before, seam.after) && !joints_.may_join(seam.before, kAnyText) &&
           !joints_.may_join(kAnyText, seam.after) && !(any_strips_ && is_white_space(seam.before));
  }

  std::string describe() const override {
    std::string rule = "added";
    for (const AddedToken& token : tokens_) {
      rule += fmt::format(" {} {:d}{:d}{:d} {}:{}", token.id, token.strips_left, token.strips_right,
                          token.is_whole_word, token.content.size(), token.content);
    }
    return rule;
  }

 private:
  static constexpr char32_t kAnyText = 0x110000;

  void add_to_trie(const AddedToken& token) {
    int32_t node = 0;
    for (const char byte : token.content) {
      int32_t child = children_.get(node, static_cast<uint8_t>(byte));
      if (child == 0) {
        child = static_cast<int32_t>(token_at_.size());
        token_at_.push_back(nullptr);
        children_.set(node, static_cast<uint8_t>(byte), child);
      }
      node = child;
    }
    token_at_[node] = &token;
    is_first_byte_[static_cast<uint8_t>(token.content[0])] = true;
  }

  void add_joints(const AddedToken& token) {
    size_t at = 0;
    char32_t before = read_character(token.content, at);
    if (token.is_whole_word) joints_.add(kAnyText, before);
    while (at < token.content.size()) {
      const char32_t after = read_character(token.content, at);
      joints_.add(before, after);
      before = after;
    }
    joints_.add(before, kAnyText);
    any_strips_ = any_strips_ || token.strips_left || token.strips_right;
  }

  size_t find_first_byte(std::string_view text, size_t at) const {
    if (!only_first_byte_.empty()) return text.find(only_first_byte_[0], at);
    while (at < text.size() && !is_first_byte_[static_cast<uint8_t>(text[at])]) ++at;
    return at;
  }

  const AddedToken* longest_at_start(std::string_view text) const {
    const AddedToken* longest = nullptr;
    int32_t node = 0;
    for (const char byte : text) {
      node = children_.get(node, static_cast<uint8_t>(byte));
      if (node == 0) break;
      if (token_at_[node] != nullptr) longest = token_at_[node];
    }
    return longest;
  }

  static bool touches_word(std::string_view text, size_t begin, size_t end) {
    return (begin > 0 && is_word_character(last_character(text.substr(0, begin)))) ||
           (end < text.size() && is_word_character(first_character(text.substr(end))));
  }

  std::vector<AddedToken> tokens_;
  // A trie of their bytes, whose root is node 0.
  PairMap<int32_t> children_;
  std::vector<const AddedToken*> token_at_{nullptr};
  std::array<bool, 256> is_first_byte_{};
  std::string only_first_byte_;  // empty if there are several
  Joints joints_;
  bool any_strips_ = false;
};

}  // namespace

std::unique_ptr<TextStep> added_tokens_step(std::vector<AddedToken> tokens) {
  return std::make_unique<AddedTokensStep>(std::move(tokens));
}

}  // namespace kerf
