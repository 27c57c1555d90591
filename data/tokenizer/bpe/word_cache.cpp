#include "data/tokenizer/bpe/word_cache.h"

#include <algorithm>

namespace kerf {

void WordCache::remember(std::string_view word, Key key, std::span<const int32_t> ids) {
  constexpr size_t kMostSlots = 1 << 18;
  constexpr size_t kSpillPerSlot = 4;
  const size_t spilled = ids.size() + (word.size() > sizeof(Key) ? (word.size() + 3) / 4 : 0);
  const bool is_full = spill_.size() + spilled > kSpillPerSlot * slots_.size();
  if (is_full || (++remembered_ > slots_.size() / 2 && slots_.size() < kMostSlots)) {
    slots_.assign(std::min(kMostSlots, 32 * slots_.size()), {});
    spill_.clear();
    spill_.reserve(kSpillPerSlot * slots_.size());
  }
  Slot* pair = &slots_[place_of(key)];
  // The first keeps its word, which is likely a common one since it came early.
  Slot& slot = pair[pair[0].size == 0 ? 0 : 1];
  slot = {key, static_cast<uint16_t>(word.size()), static_cast<uint16_t>(ids.size())};
  if (fits_slot(word.size(), ids.size())) {
    std::ranges::copy(ids, slot.ids.begin());
    return;
  }
  const size_t place = spill_.size();
  slot.ids[0] = static_cast<int32_t>(place);
  spill_.resize(place + spilled);
  std::ranges::copy(ids, &spill_[place]);
  if (word.size() > sizeof(Key)) std::memcpy(&spill_[place + ids.size()], word.data(), word.size());
}

}  // namespace kerf
