#include "data/tokenizer/training/bpe_training.h"

#include <algorithm>
#include <limits>
#include <queue>

#include "core/units.h"
#include "data/tokenizer/bpe/pair_map.h"

namespace kerf {
namespace {

// Every distinct word lies once in one list of symbols, and each pair knows its places there. So a merge
// takes time for its own places alone, however long their words are.
class MergeLearner {
 public:
  explicit MergeLearner(WordCounts words) {
    for (int byte = 0; byte < 256; ++byte) tokens_.emplace_back(1, static_cast<char>(byte));
    int64_t size = 0;
    for (const auto& [word, count] : words) size += std::ssize(word);
    if (size > std::numeric_limits<int32_t>::max())
      throw InputError("the text's distinct words take {}, and the limit is 2 GiB; train on a sample of it",
                       format_bytes(size));
    symbols_.reserve(size);
    while (!words.empty()) {
      const auto word = words.extract(words.begin());
      add_word(word.key(), word.mapped());
    }
    learned_.tokens = learned_.bytes;
    queue_new_pairs();
  }

  LearnedMerges learn(int64_t most) && {
    while (std::ssize(learned_.merges) < most && !queue_.empty()) {
      Candidate best = queue_.top();
      queue_.pop();
      // Once a pair is queued its count can only fall.
      const int64_t count = pair_of(best.left, best.right).count;
      if (std::exchange(best.count, count) == count) {
        merge(best.left, best.right);
      } else if (count > 0) {
        queue_.push(best);
      }
    }
    return std::move(learned_);
  }

 private:
  static constexpr int32_t kNone = -1;
  static constexpr size_t kLongestToken = 256;  // or one long word could take all the merges

  struct Symbol {
    int32_t token;  // kNone once the one before has taken it in
    int32_t before;
    int32_t after;
    int32_t word;
  };

  struct Pair {
    int32_t left = 0;
    int32_t right = 0;
    int64_t count = 0;
    std::vector<int32_t> places;  // of its left symbol, rising; other merges may have taken some
  };

  struct Candidate {
    int64_t count;
    int32_t left;
    int32_t right;

    bool operator<(const Candidate& other) const {
      return std::tie(count, other.left, other.right) < std::tie(other.count, left, right);
    }
  };

  void add_word(const std::string& word, int64_t count) {
    const auto first = static_cast<int32_t>(symbols_.size());
    const int32_t last = first + static_cast<int32_t>(word.size()) - 1;
    for (int32_t at = first; at <= last; ++at) {
      symbols_.push_back({static_cast<uint8_t>(word[at - first]), at > first ? at - 1 : kNone,
                          at < last ? at + 1 : kNone, static_cast<int32_t>(word_counts_.size())});
    }
    word_counts_.push_back(count);
    for (int32_t at = first; at < last; ++at) count_pair_at(at, 1);
    learned_.bytes += count * std::ssize(word);
  }

  Pair& pair_of(int32_t left, int32_t right) {
    if (const int32_t number = numbers_.get(left, right); number > 0) return pairs_[number - 1];
    pairs_.push_back({left, right});
    numbers_.set(left, right, static_cast<int32_t>(pairs_.size()));
    return pairs_.back();
  }

  // `sign` is 1 for a pair that appears there, and -1 for one that goes.
  void count_pair_at(int32_t at, int sign) {
    if (at == kNone || symbols_[at].after == kNone) return;
    Pair& pair = pair_of(symbols_[at].token, symbols_[symbols_[at].after].token);
    pair.count += sign * word_counts_[symbols_[at].word];
    if (sign > 0) pair.places.push_back(at);
  }

  void merge(int32_t left, int32_t right) {
    const auto joined = static_cast<int32_t>(tokens_.size());
    learned_.merges.emplace_back(tokens_[left], tokens_[right]);
    tokens_.push_back(tokens_[left] + tokens_[right]);
    for (const int32_t at : std::exchange(pair_of(left, right).places, {})) {
      Symbol& symbol = symbols_[at];
      if (symbol.token != left || symbol.after == kNone || symbols_[symbol.after].token != right) continue;
      Symbol& taken = symbols_[symbol.after];
      for (const int32_t place : {symbol.before, at, symbol.after}) count_pair_at(place, -1);
      symbol.token = joined;
      taken.token = kNone;
      symbol.after = taken.after;
      if (symbol.after != kNone) symbols_[symbol.after].before = at;
      for (const int32_t place : {symbol.before, at}) count_pair_at(place, 1);
      learned_.tokens -= word_counts_[symbol.word];
    }
    queue_new_pairs();
  }

  void queue_new_pairs() {
    for (; queued_ < pairs_.size(); ++queued_) {
      const Pair& pair = pairs_[queued_];
      if (pair.count > 0 && tokens_[pair.left].size() + tokens_[pair.right].size() <= kLongestToken)
        queue_.push({pair.count, pair.left, pair.right});
    }
  }

  std::vector<std::string> tokens_;
  std::vector<Symbol> symbols_;
  std::vector<int64_t> word_counts_;
  std::vector<Pair> pairs_;
  PairMap<int32_t> numbers_;  // in pairs_, from 1
  size_t queued_ = 0;
  std::priority_queue<Candidate> queue_;
  LearnedMerges learned_;
};

}  // namespace

LearnedMerges learn_merges(WordCounts words, int64_t most) {
  return MergeLearner(std::move(words)).learn(most);
}

}  // namespace kerf
