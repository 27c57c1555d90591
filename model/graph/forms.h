#pragma once

#include <array>

#include "core/tensor.h"
#include "model/graph/graph.h"

namespace kerf {

// A graph's tensors before there is memory. They have their values' sizes, strides and alignment up to 16
// bytes, and may not be read.
class Forms {
 public:
  explicit Forms(const Graph& graph) : graph_(graph) {}

  Tensor operator[](ValueId id) {
    if (id == kNoValue) return {};
    const std::vector<Value>& values = graph_.values();
    const Value& value = values[id];
    const Value& root = values[graph_.root(id)];
    int64_t first = (value.rows.begin - root.rows.begin) * root.stride();
    for (ValueId part = id; values[part].storage == Storage::view; part = values[part].source)
      first += values[part].first_column;
    return {&place_.at(first * size_of(value.dtype) % place_.size()), value.dtype, value.rows.size(),
            value.cols, root.stride()};
  }
  // Stands for any aligned buffer.
  std::byte* aligned() { return place_.data(); }

 private:
  const Graph& graph_;
  alignas(16) std::array<std::byte, 16> place_{};
};

}  // namespace kerf
