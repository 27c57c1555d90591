#include "data/tokenizer/vocabulary.h"

#include <bit>
#include <functional>

namespace kerf {

Vocabulary::Vocabulary(size_t most) : index_(std::bit_ceil(3 * most + 1), -1) {
  tokens_.reserve(most);
}

void Vocabulary::add(std::string token, int32_t id) {
  if (id >= end_of_ids()) {
    tokens_.resize(id + 1);
    is_taken_.resize(id + 1);
  }
  index_[place_of(token)] = id;
  tokens_[id] = std::move(token);
  is_taken_[id] = true;
  ++count_;
}

const std::string* Vocabulary::token(int32_t id) const {
  return 0 <= id && id < end_of_ids() && is_taken_[id] ? &tokens_[id] : nullptr;
}

size_t Vocabulary::place_of(std::string_view token) const {
  const size_t mask = index_.size() - 1;
  size_t place = std::hash<std::string_view>()(token) & mask;
  while (index_[place] >= 0 && tokens_[index_[place]] != token) place = (place + 1) & mask;
  return place;
}

}  // namespace kerf
