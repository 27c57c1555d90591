#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "core/dtype.h"
#include "core/range.h"

namespace kerf {

// A rank's position in a group.
struct Membership {
  int member = 0;
  int members = 1;

  // The member that many places on, round the group. Steps may be negative.
  int after(int steps) const { return ((member + steps) % members + members) % members; }
};

// One member's view of a reduce-scatter, an all-gather, or an all-reduce, which is the one and then the
// other. It runs in rounds: round n moves the nth piece of every member's part.
//
// The order of additions depends only on the sizes, so every route gives the same bits. The terms of a part
// are added round the group, from the member after its owner to the owner. A small all-reduce is not split:
// every member gets all the terms, and adds them from member 0 on.
struct Collective {
  static constexpr int64_t kSmallBytes = 128 << 10;  // of all members' terms together

  DType dtype = DType::float32;
  const std::byte* terms = nullptr;  // the whole tensor to be added; null in an all-gather
  std::byte* own = nullptr;          // this member's part of the result
  std::byte* whole = nullptr;        // the whole result, with `own` inside it; null in a reduce-scatter
  std::vector<int64_t> cuts;         // in bytes

  // Of `count` elements, in even parts.
  static Collective all_reduce(DType dtype, const std::byte* in, std::byte* out, int64_t count,
                               Membership place);

  bool reduces() const { return terms != nullptr; }
  bool gathers() const { return whole != nullptr; }
  int64_t bytes() const { return cuts.back(); }
  bool is_small_all_reduce() const {
    return reduces() && gathers() && bytes() * (std::ssize(cuts) - 1) <= kSmallBytes;
  }

  int64_t rounds(int64_t piece_bytes) const;
  // Bytes of the whole tensor. It is empty once the owner's part has run out.
  Range piece(int owner, int64_t round, int64_t piece_bytes) const;

  // total = left + right, element by element. `total` may be either of them.
  void add(std::byte* total, const std::byte* left, const std::byte* right, int64_t count_bytes) const;
};

// Counts down the unfinished rounds or messages of an exchange.
using Unfinished = int64_t;

}  // namespace kerf
