#include "data/tokenizer/bpe/vocabulary.h"

#include <bit>
#include <functional>

namespace kerf {

Vocabulary::Vocabulary(size_t most) : index_(std::bit_ceil(2 * most + 1)) {
  tokens_.reserve(most);
}

void Vocabulary::add(std::string token, int32_t id) {
  if (id >= end_of_ids()) {
    tokens_.resize(id + 1);
    is_taken_.resize(id + 1);
  }
  const uint64_t hash = std::hash<std::string_view>()(token);
  index_[place_of(token, hash)] = {id, static_cast<uint32_t>(hash >> 32)};
  tokens_[id] = std::move(token);
  is_taken_[id] = true;
  ++count_;
}

std::optional<int32_t> Vocabulary::find(std::string_view token) const {
  const int32_t id = index_[place_of(token, std::hash<std::string_view>()(token))].id;
  return id < 0 ? std::nullopt : std::optional(id);
}

const std::string* Vocabulary::token(int32_t id) const {
  return 0 <= id && id < end_of_ids() && is_taken_[id] ? &tokens_[id] : nullptr;
}

size_t Vocabulary::place_of(std::string_view token, uint64_t hash) const {
  const size_t mask = index_.size() - 1;
  for (size_t place = hash & mask;; place = (place + 1) & mask) {
    const Slot slot = index_[place];
    if (slot.id < 0 || (slot.tag == hash >> 32 && tokens_[slot.id] == token)) return place;
  }
}

}  // namespace kerf
