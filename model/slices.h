#pragma once

#include <algorithm>
#include <optional>
#include <string>

#include "model/graph/graph.h"
#include "model/spec.h"

namespace kerf {

// What one tensor rank holds of each layer. Nothing is padded: shares differ a little, the first being
// largest.
struct Slices {
  Range heads;
  Range kv_heads;  // all that its query heads use, so neighbours may hold the same one
  Range ffn;
  Range vocab;
  Range expert_ffn;
  Range shared_ffn;
};

// The inner columns that tell most about a model: its experts', if it has any.
inline Range Slices::* shown_ffn(const ModelSpec& model) {
  return model.experts() > 0 ? &Slices::expert_ffn : &Slices::ffn;
}

// Of an expert's width, for exact sums. Experts are narrow, and short leaves are slow.
inline int expert_leaves(const ModelSpec& model) {
  return std::min(model.heads(), 8);
}

Slices slices_of(const ModelSpec& model, TensorRank tensor_rank);

// Why the model cannot be sliced over that many ranks, if it cannot.
std::optional<std::string> slicing_obstacle(const ModelSpec& model, int degree);

}  // namespace kerf
