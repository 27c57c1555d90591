#pragma once

#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

namespace kerf {

// The rules of byte-pair encoding. They know only ids, so a word may start as bytes or as characters.
class Merges {
 public:
  // Each rule ranks after those before it.
  void add(int32_t left, int32_t right, int32_t joined);

  // Joins neighbours while any rule applies: the best-ranked pair first, and the leftmost among equals.
  // Appends what is left to `ids`. A word of n symbols takes time n log n.
  void apply(std::span<const int32_t> word, std::vector<int32_t>& ids) const;

 private:
  struct Rule {
    int32_t rank;
    int32_t joined;
  };

  const Rule* find(int32_t left, int32_t right) const;

  std::unordered_map<uint64_t, Rule> rules_;
  int32_t count_ = 0;
};

}  // namespace kerf
