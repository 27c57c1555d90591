#include "core/slice.h"

#include <fmt/core.h>

namespace kerf {

bool covers_once(const Slice& whole, std::span<const Slice> parts) {
  int64_t covered = 0;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (parts[i].empty() || !whole.contains(parts[i])) return false;
    for (size_t j = 0; j < i; ++j) {
      if (!intersect(parts[i], parts[j]).empty()) return false;
    }
    covered += parts[i].size();
  }
  return covered == whole.size();
}

std::string to_string(const Slice& slice) {
  return fmt::format("[{}:{}, {}:{}]", slice.rows.begin, slice.rows.end, slice.cols.begin, slice.cols.end);
}

}  // namespace kerf
