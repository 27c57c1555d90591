#include "model/graph/cpu_workspace.h"

#include <numeric>

namespace kerf::cpu {
namespace {

int64_t padded_head_floats(const AttentionShape& shape) {
  return round_up(shape.head_dim, kWidestPanel) + round_up(shape.value_dim, kWidestPanel);
}

// Each on whole cache lines.
int64_t packed_floats(const Attention& op, const Graph& graph) {
  return round_up(graph.values()[op.k].size(), 16) + round_up(graph.values()[op.v].size(), 16);
}

int64_t key_sums_floats(const Attention& op, const Graph& graph, int64_t threads) {
  const AttentionShape& shape = op.shape;
  int64_t workers = 0;  // a shorter micro-batch may have more
  for (int64_t sequences = 1; sequences * shape.seq_len <= graph.values()[op.k].rows.size(); ++sequences) {
    const int64_t heads = sequences * shape.kv_heads().size();
    workers = std::max(workers, heads * (graph.is_exact() ? 1 : workers_a_head(heads, threads)));
  }
  return workers * shape.seq_len * padded_head_floats(shape);
}

}  // namespace

int64_t forward_block_floats(const AttentionShape& shape) {
  return kBlockQueries * (shape.head_dim + shape.value_dim) + kTileKeys * kWidestPanel;
}

int64_t backward_block_floats(const AttentionShape& shape, int64_t buckets) {
  return kBlockQueries * (buckets + 2 * shape.head_dim + shape.value_dim + padded_head_floats(shape)) +
         2 * kTileKeys * (kBlockQueries + kWidestPanel);
}

int64_t workers_a_head(int64_t heads, int64_t threads) {
  constexpr int64_t kEnoughItemsAThread = 4;
  return std::min(threads / std::gcd(threads, heads), ceil_div(kEnoughItemsAThread * threads, heads));
}

int64_t workspace_floats(const Graph& graph, int64_t threads) {
  const Overloaded floats_of{
      [&](const Attention& op) {
        return packed_floats(op, graph) + threads * forward_block_floats(op.shape);
      },
      [&](const AttentionGrad& op) {
        const int64_t buckets = op.d_by_bucket == kNoValue
                                    ? 0
                                    : graph.values()[op.d_by_bucket].cols / op.forward.shape.heads.size();
        return packed_floats(op.forward, graph) + key_sums_floats(op.forward, graph, threads) +
               threads * backward_block_floats(op.forward.shape, buckets);
      },
      [&](const CachedAttention& op) {
        return threads * (op.shape.value_dim + graph.values()[op.key_cache].rows.size());
      },
      [&](const GroupedMatmul& op) {
        const int64_t cols = graph.values()[op.x].cols + graph.values()[op.y].cols;
        return graph.compute() == DType::bfloat16 ? kMostExpertRows * cols / 2 : 0;
      },
      [&](const SumRows& op) {
        const Value& x = graph.values()[op.x];
        return ceil_div(x.rows.size(), kSummedTokens) * x.cols;
      },
      [&](const NormGrad& op) {
        const Value& sum = graph.values()[op.s];
        return ceil_div(sum.rows.size(), kSummedTokens) * std::max(sum.cols, 2 * sum.cols / op.kind.groups);
      },
      [](const auto& /*op*/) { return int64_t{0}; }};
  int64_t floats = threads * kMatmulThreadFloats;
  for (const Node& node : graph.nodes()) floats = std::max(floats, visit_op(node, floats_of));
  return floats;
}

}  // namespace kerf::cpu
