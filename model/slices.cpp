#include "model/slices.h"

#include <fmt/core.h>

#include <utility>

namespace kerf {
namespace {

// A GPU's fast matmuls need sizes that are multiples of 8, so a large size that is one is cut only there.
Range aligned_share(int64_t total, TensorRank tensor_rank) {
  const int64_t unit = total % 8 == 0 && total >= int64_t{64} * tensor_rank.count ? 8 : 1;
  return tensor_rank.of(total / unit).scaled(unit);
}

}  // namespace

Slices slices_of(const ModelSpec& model, TensorRank tensor_rank) {
  const AttentionShape attention{.heads = tensor_rank.of(model.heads()),
                                 .group = model.heads() / model.kv_heads()};
  return {attention.heads,
          attention.kv_heads(),
          aligned_share(model.ffn_width(), tensor_rank),
          aligned_share(model.vocab(), tensor_rank),
          aligned_share(model.expert_width(), tensor_rank),
          aligned_share(model.shared_expert_width(), tensor_rank)};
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
