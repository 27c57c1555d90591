#pragma once

#include <span>
#include <string>

#include "core/range.h"

namespace kerf {

// A rectangle of a logical tensor, in that tensor's own indices. A vector is a single column.
struct Slice {
  Range rows;
  Range cols;

  int64_t size() const { return rows.size() * cols.size(); }
  bool empty() const { return rows.empty() || cols.empty(); }
  bool contains(const Slice& inner) const { return rows.contains(inner.rows) && cols.contains(inner.cols); }
  auto operator<=>(const Slice&) const = default;
};

inline Slice intersect(const Slice& a, const Slice& b) {
  return {intersect(a.rows, b.rows), intersect(a.cols, b.cols)};
}

// Whether every element of `whole` lies in exactly one of the parts, and the parts hold nothing else.
bool covers_once(const Slice& whole, std::span<const Slice> parts);

std::string to_string(const Slice& slice);

}  // namespace kerf
