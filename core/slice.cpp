#include "core/slice.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>
#include <vector>

namespace kerf {

// Sweeps down the rows, so that a part is held only against its two neighbours in its first row.
bool covers_once(const Slice& whole, std::span<const Slice> parts) {
  std::vector<Slice> sorted(parts.begin(), parts.end());
  std::ranges::sort(sorted);
  std::set<Range> columns;  // of the parts that reach this row
  std::multimap<int64_t, Range> by_last_row;
  int64_t covered = 0;
  for (const Slice& part : sorted) {
    if (part.empty() || !whole.contains(part)) return false;
    while (!by_last_row.empty() && by_last_row.begin()->first < part.rows.begin)
      columns.erase(by_last_row.extract(by_last_row.begin()).mapped());
    const auto right = columns.lower_bound(part.cols);
    if (right != columns.end() && right->begin < part.cols.end) return false;
    if (right != columns.begin() && std::prev(right)->end > part.cols.begin) return false;
    columns.insert(part.cols);
    by_last_row.emplace(part.rows.end - 1, part.cols);
    covered += part.size();
  }
  return covered == whole.size();
}

std::string to_string(const Slice& slice) {
  return fmt::format("[{}:{}, {}:{}]", slice.rows.begin, slice.rows.end, slice.cols.begin, slice.cols.end);
}

}  // namespace kerf
