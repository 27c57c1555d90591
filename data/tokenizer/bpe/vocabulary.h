#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kerf {

// Tokens as their file spells them, and their ids, which may have gaps.
class Vocabulary {
 public:
  // With room for that many tokens.
  explicit Vocabulary(size_t most = 0);

  // Neither may be there yet.
  void add(std::string token, int32_t id);

  std::optional<int32_t> find(std::string_view token) const;
  // Null if no token has the id.
  const std::string* token(int32_t id) const;
  int32_t count() const { return count_; }
  int32_t end_of_ids() const { return static_cast<int32_t>(tokens_.size()); }

 private:
  struct Slot {
    int32_t id = -1;   // while it is free
    uint32_t tag = 0;  // the top of its token's hash, which spares most comparisons
  };

  size_t place_of(std::string_view token, uint64_t hash) const;

  std::vector<std::string> tokens_;  // by id
  std::vector<bool> is_taken_;       // by id
  std::vector<Slot> index_;
  int32_t count_ = 0;
};

}  // namespace kerf
