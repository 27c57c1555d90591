#include "core/error.h"
#include "model/attention_layer.h"
#include "model/graph/gradients.h"
#include "model/lora.h"

// Every tensor rank works out the latents, which are small, and expands its own heads from them.
namespace kerf {
namespace {

class LatentAttention {
 public:
  explicit LatentAttention(const AttentionLayer& layer)
      : layer_(layer),
        parts_(layer.parts),
        model_(parts_.model),
        graph_(parts_.graph),
        heads_(layer.shape.heads.size()),
        rope_dims_(layer.spec.rope().dims()),
        for_queries_(model_.q_rank() > 0 ? down_rows("q_down", model_.q_rank())
                                         : layer.q_rows(model_.width())),
        for_keys_(down_rows("kv_down", model_.kv_rank() + rope_dims_)) {}

  std::vector<Piece> first_matmul() const { return {for_queries_, for_keys_}; }

  ValueId finish(ValueId x) const {
    const std::vector<ValueId> inner = split_columns(
        graph_, x,
        {{for_queries_.slice.rows.size(), model_.q_rank() > 0}, {for_keys_.slice.rows.size(), true}});
    const ValueId q = layer_.apply_rope(queries(inner[0]), heads_, layer_.shape.head_dim, model_.head_dim());

    ValueId latent = with_bias(inner[1], "kv_down", for_keys_);
    ValueId rope_key = kNoValue;
    if (rope_dims_ > 0) {
      const std::vector<ValueId> both = split_columns(graph_, latent, {{model_.kv_rank()}, {rope_dims_}});
      latent = both[0];
      rope_key = layer_.apply_rope(both[1], 1, rope_dims_);
    }
    latent = normed(latent, "kv_down_norm");
    const ValueId expansion =
        parts_.stacked(layer_.name + "kv", {layer_.query_rows("k", model_.head_dim(), model_.kv_rank()),
                                            layer_.query_rows("v", model_.value_dim(), model_.kv_rank())});
    return layer_.project_out(layer_.generates() ? attend_to_latents(q, latent, rope_key, expansion)
                                                 : attend_to_heads(q, latent, rope_key, expansion));
  }

 private:
  Piece down_rows(const char* site, int64_t size) const {
    Piece rows = parts_.rows(layer_.name + site, size, model_.width(), {0, size});
    rows.tensor.leaves = 1;  // no rank cuts it
    return rows;
  }

  ValueId with_bias(ValueId x, const char* site, const Piece& rows) const {
    if (!model_.qkv_bias()) return x;
    return add(graph_, {.branch = x, .bias = parts_.bias_of(layer_.name + site, {rows}, Placement::shared)});
  }

  ValueId normed(ValueId x, const char* site) const {
    const ValueId gain = parts_.gain(layer_.name + site, graph_[x].cols, Placement::shared);
    return norm(graph_, x, {.gain = gain, .eps = static_cast<float>(model_.latent_eps())});
  }

  ValueId queries(ValueId x) const {
    if (model_.q_rank() == 0) return x;
    const ValueId latent = normed(with_bias(x, "q_down", for_queries_), "q_down_norm");
    return parts_.multiply(latent, parts_.stacked(layer_.name + "q", {layer_.q_rows(model_.q_rank())}), "q");
  }

  ValueId attend_to_heads(ValueId q, ValueId latent, ValueId rope_key, ValueId expansion) const {
    const std::vector<ValueId> kv =
        split_columns(graph_, parts_.multiply(latent, expansion, "kv"),
                      {{heads_ * model_.head_dim()}, {heads_ * model_.value_dim()}});
    return layer_.attend(q, rope_key == kNoValue ? kv[0] : join_heads(graph_, kv[0], rope_key, heads_),
                         kv[1]);
  }

  // q (K c) = (K^T q) c, and a weighted sum of V c is V times that sum of c. So the expansions move to the
  // query and to the result, and what is left is multi-query attention on the cached latents.
  ValueId attend_to_latents(ValueId q, ValueId latent, ValueId rope_key, ValueId expansion) const {
    ensure(!has_adapter(model_), "an adapter must be merged before latents are cached");
    const int64_t plain = model_.head_dim();
    const Range rank{0, model_.kv_rank()};
    const Range rotated{rank.end, rank.end + rope_dims_};
    const auto by_heads = [&](const char* name, int64_t size) {
      return graph_.activation_beside(q, name, heads_ * size, Placement::split_columns);
    };

    const ValueId absorbed = by_heads("absorbed_q", rotated.end);
    for (int64_t head = 0; head < heads_; ++head) {
      const ValueId from = head_view(graph_, q, heads_, head);
      const ValueId to = head_view(graph_, absorbed, heads_, head);
      const ValueId keys = graph_.row_view(expansion, Range{head, head + 1}.scaled(plain));
      graph_.emit(LinearInputGrad{graph_.column_view(from, {0, plain}), keys, graph_.column_view(to, rank)});
      if (rotated.empty()) continue;
      graph_.emit(Add{{.branch = graph_.column_view(from, {plain, plain + rope_dims_})},
                      graph_.column_view(to, rotated)});
    }

    const ValueId key =
        rotated.empty() ? latent : graph_.activation_beside(q, "key", rotated.end, Placement::shared);
    if (!rotated.empty()) graph_.emit(JoinHeads{latent, rope_key, key, 1});
    const ValueId cache = layer_.cache("latents", rotated.end);
    AttentionShape shape = layer_.shape;
    shape.head_dim = rotated.end;
    shape.value_dim = rank.end;
    shape.group = model_.heads();
    const ValueId mixed = by_heads("mixed_latents", rank.end);
    const ValueId positions = parts_.positions();
    graph_.emit(CachedAttention{absorbed, key, latent, positions, cache, graph_.column_view(cache, rank),
                                shape, layer_.distance_bias(q), mixed, layer_.sinks()});
    graph_.emit(KvCacheWrite{key, positions, cache});

    const ValueId y = by_heads("attended", model_.value_dim());
    for (int64_t head = 0; head < heads_; ++head) {
      const Range rows = Range{head, head + 1}.scaled(model_.value_dim()).shifted(heads_ * plain);
      graph_.emit(Linear{head_view(graph_, mixed, heads_, head), graph_.row_view(expansion, rows),
                         head_view(graph_, y, heads_, head)});
    }
    return y;
  }

  AttentionLayer layer_;
  StageParts& parts_;
  const ModelSpec& model_;
  Graph& graph_;
  int64_t heads_;
  int64_t rope_dims_;
  Piece for_queries_;
  Piece for_keys_;
};

}  // namespace

Branch latent_attention(const AttentionLayer& layer) {
  const LatentAttention latent(layer);
  return {latent.first_matmul(), [latent](ValueId x) { return latent.finish(x); }};
}

}  // namespace kerf
