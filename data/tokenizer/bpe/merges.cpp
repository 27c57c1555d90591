#include "data/tokenizer/bpe/merges.h"

#include <algorithm>
#include <array>
#include <functional>
#include <map>

#include "core/error.h"

namespace kerf {
namespace {

constexpr size_t kLongestScannedWord = 192;

// The places of the pairs that wait to be joined, lowest rank first and then leftmost. A list for each rank
// beats one heap by far on a long word: it is sorted once, and read in the order of memory.
class WaitingPairs {
 public:
  bool empty() const { return lists_.empty(); }

  void push(int32_t rank, int32_t place) {
    List& list = lists_[rank];
    if (!list.is_open) return list.places.push_back(place);
    list.late.push_back(place);
    std::ranges::push_heap(list.late, std::greater());
  }

  // A rank and a place.
  std::pair<int32_t, int32_t> pop() {
    auto& [rank, list] = *lists_.begin();
    if (!list.is_open) {
      if (!std::ranges::is_sorted(list.places)) std::ranges::sort(list.places);
      std::ranges::reverse(list.places);
      list.is_open = true;
    }
    const bool is_late =
        !list.late.empty() && (list.places.empty() || list.late.front() < list.places.back());
    if (is_late) std::ranges::pop_heap(list.late, std::greater());
    std::vector<int32_t>& source = is_late ? list.late : list.places;
    const std::pair next(rank, source.back());
    source.pop_back();
    if (list.places.empty() && list.late.empty()) lists_.erase(lists_.begin());
    return next;
  }

 private:
  struct List {
    bool is_open = false;
    std::vector<int32_t> places;  // descending, once it is open
    std::vector<int32_t> late;    // a heap of those that came after that
  };

  std::map<int32_t, List> lists_;
};

}  // namespace

size_t Merges::apply(std::span<int32_t> word) const {
  if (word.size() < 2) return word.size();
  return word.size() <= kLongestScannedWord ? apply_by_scanning(word) : apply_by_rank(word);
}

size_t Merges::apply_by_scanning(std::span<int32_t> word) const {
  // Of the pair that starts at each place. Only the first `size` are ever set or read.
  std::array<int32_t, kLongestScannedWord> ranks;
  std::array<int32_t, kLongestScannedWord> joined;
  size_t size = word.size();
  const auto look_up = [&](size_t at) {
    const Rule rule = at + 1 < size ? rules_.get(word[at], word[at + 1]) : Rule{};
    ranks[at] = rule.rank;
    joined[at] = rule.joined;
  };
  for (size_t at = 0; at < size; ++at) look_up(at);
  while (true) {
    uint64_t best = UINT64_MAX;
    for (size_t at = 0; at < size; ++at) best = std::min(best, static_cast<uint64_t>(ranks[at]) << 32 | at);
    if (best >> 32 == kNoRank) return size;
    const size_t left = best & UINT32_MAX;
    word[left] = joined[left];
    --size;
    for (size_t at = left + 1; at < size; ++at) {
      word[at] = word[at + 1];
      ranks[at] = ranks[at + 1];
      joined[at] = joined[at + 1];
    }
    look_up(left);
    if (left > 0) look_up(left - 1);
  }
}

size_t Merges::apply_by_rank(std::span<int32_t> word) const {
  if (word.size() > INT32_MAX) throw InputError("the text has a word of more than {} bytes", INT32_MAX);
  const auto size = static_cast<int32_t>(word.size());
  // An id stays at the first place that it covers. The second and last of those places hold minus the
  // distance to the next id, and to its own first place, so that joining moves nothing.
  const auto after = [&](int32_t at) {
    return at + 1 < size && word[at + 1] < 0 ? at + 1 - word[at + 1] : at + 1;
  };
  const auto before = [&](int32_t at) { return word[at - 1] < 0 ? at - 1 + word[at - 1] : at - 1; };
  const auto rule_at = [&](int32_t at) {
    return word[at] >= 0 && after(at) < size ? rules_.get(word[at], word[after(at)]) : Rule{};
  };
  WaitingPairs waiting;
  const auto offer = [&](int32_t at) {
    if (const Rule rule = rule_at(at); rule.rank != kNoRank) waiting.push(rule.rank, at);
  };
  for (int32_t at = 0; at < size; ++at) offer(at);

  while (!waiting.empty()) {
    const auto [rank, left] = waiting.pop();
    const Rule rule = rule_at(left);
    if (rule.rank != rank) continue;  // one of the two has been joined since
    const int32_t right = after(left);
    const int32_t last = after(right) - 1;
    word[left] = rule.joined;
    word[left + 1] = word[right] = word[last] = left - last;
    if (left > 0) offer(before(left));
    offer(left);
  }
  return std::ranges::remove_if(word, [](int32_t id) { return id < 0; }).begin() - word.begin();
}

}  // namespace kerf
