#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

namespace kerf {

// The ids of words met lately. It starts small, for the sake of short texts, and never passes 12 MiB.
class WordCache {
 public:
  // Appends the ids of a word, which is not empty. If they are not known, `encode()` must append them.
  template <class Encode>
  void append(std::string_view word, std::vector<int32_t>& ids, Encode encode) {
    if (word.size() > kLongestWord) return encode();
    const Key key = key_of(word);
    const Slot* pair = &slots_[place_of(key)];
    for (const Slot* slot = pair; slot != pair + 2; ++slot) {
      if (slot->key.head != key.head || slot->key.tail != key.tail || slot->size != word.size()) continue;
      const int32_t* known = slot->ids.data();
      if (!fits_slot(word.size(), slot->count)) {
        known = &spill_[slot->ids[0]];
        if (word.size() > sizeof(Key) && std::memcmp(known + slot->count, word.data(), word.size()) != 0)
          continue;
      }
      for (int i = 0; i < slot->count; ++i) ids.push_back(known[i]);
      return;
    }
    const size_t first = ids.size();
    encode();
    remember(word, key, std::span(ids).subspan(first));
  }

 private:
  static constexpr size_t kLongestWord = 255;

  // With the size, it is all of a word that is no longer than itself.
  struct Key {
    uint64_t head = 0;
    uint64_t tail = 0;
  };

  struct alignas(32) Slot {
    Key key;
    uint16_t size = 0;
    uint16_t count = 0;
    std::array<int32_t, 3>
        ids{};  // or first the place in spill_ of the ids, which a long word's bytes follow
  };

  static bool fits_slot(size_t size, size_t count) { return size <= sizeof(Key) && count <= 3; }

  template <class Number>
  static Key ends_of(std::string_view word) {
    Number head = 0;
    Number tail = 0;
    std::memcpy(&head, &word.front(), sizeof(Number));
    std::memcpy(&tail, word.data() + word.size() - sizeof(Number), sizeof(Number));
    return {head, tail};
  }

  static Key key_of(std::string_view word) {
    if (word.size() > sizeof(Key)) return {std::hash<std::string_view>()(word), 0};
    if (word.size() >= 8) return ends_of<uint64_t>(word);
    if (word.size() >= 4) return ends_of<uint32_t>(word);
    const auto byte = [&](size_t at) { return uint64_t{static_cast<uint8_t>(word[at])}; };
    return {byte(0) << 8 | byte(word.size() / 2), byte(word.size() - 1) << 8 | word.size()};
  }

  // A word may be in either slot of a pair.
  size_t place_of(Key key) const {
    const uint64_t mixed = key.head * 0x9e3779b97f4a7c15 + key.tail;
    return ((mixed ^ mixed >> 32) * 0xd6e8feb86659fd93 >> 40) & (slots_.size() - 2);
  }

  void remember(std::string_view word, Key key, std::span<const int32_t> ids);

  std::vector<Slot> slots_ = std::vector<Slot>(256);
  std::vector<int32_t> spill_;
  size_t remembered_ = 0;
};

}  // namespace kerf
