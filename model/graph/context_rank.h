#pragma once

#include <array>
#include <vector>

#include "core/range.h"

namespace kerf {

// A rank's place on the context axis. It has two chunks of each sequence, one as far from the start as the
// other is from the end, so that all ranks have as much causal attention to do:
//
//   | 0 | 1 | 2 | 2 | 1 | 0 |
struct ContextRank {
  int index = 0;
  int count = 1;
  // For exact sums, a sequence is cut only between this many leaves of about equal size. 0: anywhere.
  int64_t leaves = 0;

  int64_t tokens_of(int64_t seq_len) const {
    const auto [early, late] = chunks_of(seq_len);
    return early.size() + late.size();
  }

  // Their places in the sequence, in the order of the rank's rows. With a single token or leaf, the first is
  // empty.
  std::array<Range, 2> chunks_of(int64_t seq_len) const {
    if (leaves == 0) return chunks_among(seq_len);
    std::array<Range, 2> chunks = chunks_among(leaves);
    for (Range& chunk : chunks)
      chunk = {share(seq_len, leaves, chunk.begin).begin, share(seq_len, leaves, chunk.end).begin};
    return chunks;
  }

  // The same places, a leaf at a time. Without leaves, each chunk that has any is one part.
  std::vector<Range> parts_of(int64_t seq_len) const {
    std::vector<Range> parts;
    for (const Range chunk : chunks_among(leaves > 0 ? leaves : seq_len)) {
      if (leaves == 0 && !chunk.empty()) parts.push_back(chunk);
      for (int64_t leaf = chunk.begin; leaves > 0 && leaf < chunk.end; ++leaf)
        parts.push_back(share(seq_len, leaves, leaf));
    }
    return parts;
  }

  // Among so many tokens or leaves.
  std::array<Range, 2> chunks_among(int64_t total) const {
    const Range own = share(total, count, index);
    const int64_t size = total / count;
    const int64_t larger = std::min<int64_t>(index, total % count);
    const int64_t before = larger * ((size + 1) / 2) + (index - larger) * (size / 2);
    const int64_t end = total - (own.begin - before);
    return {Range{before, before + own.size() / 2}, Range{end - ceil_div(own.size(), 2), end}};
  }
};

}  // namespace kerf
