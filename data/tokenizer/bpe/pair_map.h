#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace kerf {

// A flat hash table from two numbers, neither of them negative, to a value.
template <class Value>
class PairMap {
 public:
  void set(int32_t left, int32_t right, Value value) {
    if (3 * ++count_ > slots_.size()) {
      --shift_;
      for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
        if (slot.key != kFree) slots_[place_of(slot.key)] = slot;
      }
    }
    const uint64_t key = key_of(left, right);
    slots_[place_of(key)] = {key, value};
  }

  // Value{} if there is none.
  Value get(int32_t left, int32_t right) const { return slots_[place_of(key_of(left, right))].value; }

 private:
  static constexpr uint64_t kFree = ~uint64_t{0};

  struct Slot {
    uint64_t key = kFree;
    Value value{};
  };

  static uint64_t key_of(int32_t left, int32_t right) {
    return static_cast<uint64_t>(left) << 32 | static_cast<uint32_t>(right);
  }

  size_t place_of(uint64_t key) const {
    size_t place = (key ^ key >> 21) * 0x9e3779b97f4a7c15 >> shift_;
    while (slots_[place].key != key && slots_[place].key != kFree) place = (place + 1) & (slots_.size() - 1);
    return place;
  }

  std::vector<Slot> slots_ = std::vector<Slot>(16);
  int shift_ = 60;
  size_t count_ = 0;
};

}  // namespace kerf
