#include "model/slices.h"

#include <fmt/core.h>

#include <utility>

namespace kerf {
namespace {

// Of an MLP's width, or of the vocabulary.
Range share_of_rows(int64_t total, int64_t most_leaves, TensorRank tensor_rank) {
  if (!tensor_rank.cuts_at_leaves || total == 0)
    return aligned_share(total, tensor_rank.count, tensor_rank.index);
  const int64_t leaves = std::min(most_leaves, total);
  const Range own = tensor_rank.of(leaves);
  return {leaf_of(total, leaves, own.begin).begin, leaf_of(total, leaves, own.end).begin};
}

}  // namespace

Slices slices_of(const ModelSpec& model, TensorRank tensor_rank) {
  const AttentionShape attention{.heads = tensor_rank.of(model.heads()),
                                 .group = model.heads() / model.kv_heads()};
  return {attention.heads,
          attention.kv_heads(),
          share_of_rows(model.ffn_width(), model.heads(), tensor_rank),
          share_of_rows(model.vocab(), model.heads(), tensor_rank),
          share_of_rows(model.expert_width(), expert_leaves(model), tensor_rank),
          share_of_rows(model.shared_expert_width(), model.heads(), tensor_rank)};
}

std::optional<std::string> slicing_obstacle(const ModelSpec& model, int degree) {
  for (const auto& [key, size] : {std::pair{"heads", model.heads()},
                                  {"ffn_width", model.ffn_width()},
                                  {"vocab", model.vocab()},
                                  {"expert_width", model.expert_width()},
                                  {"shared_expert_width", model.shared_expert_width()}}) {
    if (0 < size && size < degree)
      return fmt::format("parallel.tensor={} is more than model.{}={}", degree, key, size);
  }
  return std::nullopt;
}

}  // namespace kerf
