#include "data/tokenizer/merges.h"

#include <functional>
#include <queue>
#include <utility>

namespace kerf {
namespace {

constexpr int32_t kGone = -1;

uint64_t key_of(int32_t left, int32_t right) {
  return static_cast<uint64_t>(left) << 32 | static_cast<uint32_t>(right);
}

// A word is a linked list, so that joining moves nothing.
struct Symbol {
  int32_t id;
  int64_t previous;
  int64_t next;
};

}  // namespace

void Merges::add(int32_t left, int32_t right, int32_t joined) {
  rules_[key_of(left, right)] = {count_++, joined};
}

const Merges::Rule* Merges::find(int32_t left, int32_t right) const {
  const auto found = rules_.find(key_of(left, right));
  return found == rules_.end() ? nullptr : &found->second;
}

void Merges::apply(std::span<const int32_t> word, std::vector<int32_t>& ids) const {
  const int64_t size = std::ssize(word);
  std::vector<Symbol> symbols(size);
  for (int64_t at = 0; at < size; ++at) symbols[at] = {word[at], at - 1, at + 1};

  const auto rule_at = [&](int64_t at) {
    const bool is_pair = at >= 0 && symbols[at].id != kGone && symbols[at].next < size;
    return is_pair ? find(symbols[at].id, symbols[symbols[at].next].id) : nullptr;
  };
  using Offer = std::pair<int32_t, int64_t>;  // a rank, and the place of a pair's left symbol
  std::priority_queue<Offer, std::vector<Offer>, std::greater<>> offers;
  const auto offer = [&](int64_t at) {
    if (const Rule* rule = rule_at(at)) offers.emplace(rule->rank, at);
  };
  for (int64_t at = 0; at < size; ++at) offer(at);

  while (!offers.empty()) {
    const auto [rank, at] = offers.top();
    offers.pop();
    const Rule* rule = rule_at(at);
    if (rule == nullptr || rule->rank != rank) continue;  // one of the two has been joined since
    Symbol& left = symbols[at];
    Symbol& right = symbols[left.next];
    left.id = rule->joined;
    left.next = right.next;
    right.id = kGone;
    if (left.next < size) symbols[left.next].previous = at;
    offer(left.previous);
    offer(at);
  }
  for (int64_t at = 0; at < size; at = symbols[at].next) ids.push_back(symbols[at].id);
}

}  // namespace kerf
