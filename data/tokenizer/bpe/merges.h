#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "data/tokenizer/bpe/pair_map.h"

namespace kerf {

// The rules of byte-pair encoding. They know only ids, so a word may start as bytes or as characters.
class Merges {
 public:
  // Each rule ranks after those before it.
  void add(int32_t left, int32_t right, int32_t joined) { rules_.set(left, right, {count_++, joined}); }

  // Joins neighbours while any rule applies: the best-ranked pair first, and the leftmost among equals.
  // Returns how many ids are left, at the word's front. A word of n ids takes time n log n.
  size_t apply(std::span<int32_t> word) const;

 private:
  static constexpr int32_t kNoRank = INT32_MAX;

  struct Rule {
    int32_t rank = kNoRank;
    int32_t joined = 0;
  };

  size_t apply_by_scanning(std::span<int32_t> word) const;
  size_t apply_by_rank(std::span<int32_t> word) const;

  PairMap<Rule> rules_;
  int32_t count_ = 0;
};

}  // namespace kerf
