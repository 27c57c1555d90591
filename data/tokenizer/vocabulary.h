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

  std::optional<int32_t> find(std::string_view token) const {
    const int32_t id = index_[place_of(token)];
    return id < 0 ? std::nullopt : std::optional(id);
  }
  // Null if no token has the id.
  const std::string* token(int32_t id) const;
  int32_t count() const { return count_; }
  int32_t end_of_ids() const { return static_cast<int32_t>(tokens_.size()); }

 private:
  size_t place_of(std::string_view token) const;

  std::vector<std::string> tokens_;  // by id
  std::vector<bool> is_taken_;       // by id
  std::vector<int32_t> index_;       // ids by their tokens' hashes; -1 where free
  int32_t count_ = 0;
};

}  // namespace kerf
