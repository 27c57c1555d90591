#pragma once

#include <array>

#include "core/range.h"

namespace kerf {

// A rank's place on the context axis. It has two chunks of each sequence, one as far from the start as the
// other is from the end, so that all ranks have as much causal attention to do:
//
//   | 0 | 1 | 2 | 2 | 1 | 0 |
struct ContextRank {
  int index = 0;
  int count = 1;

  int64_t tokens_of(int64_t seq_len) const { return share(seq_len, count, index).size(); }

  // Their places in the sequence, in the order of the rank's rows. With a single token, the first is empty.
  std::array<Range, 2> chunks_of(int64_t seq_len) const {
    const Range own = share(seq_len, count, index);
    const int64_t size = seq_len / count;
    const int64_t larger = std::min<int64_t>(index, seq_len % count);
    const int64_t before = larger * ((size + 1) / 2) + (index - larger) * (size / 2);
    const int64_t end = seq_len - (own.begin - before);
    return {Range{before, before + own.size() / 2}, Range{end - ceil_div(own.size(), 2), end}};
  }
};

}  // namespace kerf
