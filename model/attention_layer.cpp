#include "model/attention_layer.h"

#include <cmath>
#include <utility>

#include "model/graph/gradients.h"
#include "model/graph/ops/context_attention.h"
#include "model/graph/ops/repeat_heads.h"
#include "model/position_tables.h"

namespace kerf {
namespace {

// `held` are the rank's heads, of which it is the first holder from `first_own` on.
ValueId norm_heads(const AttentionLayer& layer, ValueId x, const char* site, int64_t all, Range held,
                   int64_t first_own) {
  StageParts& parts = layer.parts;
  const int64_t size = layer.shape.head_dim;
  const auto eps = static_cast<float>(parts.model.norm_eps());
  const std::string name = layer.name + site;
  const proto::QkNorm kind = parts.model.qk_norm();
  if (kind == proto::QK_NORM_HEAD || kind == proto::QK_NORM_LAYER) {
    const bool is_layer_norm = kind == proto::QK_NORM_LAYER;
    const ValueId gain = parts.gain(name, size, Placement::shared);
    const ValueId bias = is_layer_norm
                             ? parts.bias_of(name, {parts.rows(name, size, 1, {0, size})}, Placement::shared)
                             : kNoValue;
    return norm(parts.graph, x, {gain, bias, eps, is_layer_norm, held.size()});
  }
  const ValueId gain = parts.split_gain(name, all * size, held.scaled(size));
  if (kind == proto::QK_NORM_LAYER_BY_HEAD)
    return norm(parts.graph, x, {.gain = gain, .eps = eps, .centred = true, .groups = held.size()});
  const Range counted = Range{first_own, held.end}.shifted(-held.begin).scaled(size);
  return norm_across_ranks(parts.graph, x, gain, eps, {all * size, counted, size, held.begin * size});
}

ValueId attend_to_heads(const AttentionLayer& layer, ValueId qkv) {
  const ModelSpec& model = layer.parts.model;
  const AttentionShape& shape = layer.shape;
  const Range heads = shape.heads;
  const Range kv_heads = shape.kv_heads();
  const auto split = [&](ValueId x) {
    const ColumnPart kv{kv_heads.size() * shape.head_dim};
    return split_columns(layer.parts.graph, x, {{heads.size() * shape.head_dim}, kv, kv});
  };
  if (model.qk_norm() == proto::QK_NORM_OFF) {
    const std::vector<ValueId> x =
        split(layer.apply_rope(qkv, heads.size() + kv_heads.size(), shape.head_dim));
    return layer.attend(x[0], x[1], x[2]);
  }
  const std::vector<ValueId> x = split(qkv);
  ValueId q = norm_heads(layer, x[0], "q_norm", model.heads(), heads, heads.begin);
  q = layer.apply_rope(q, heads.size(), shape.head_dim);
  // A KV head's first holder is the rank with the first query head of its group.
  ValueId k =
      norm_heads(layer, x[1], "k_norm", model.kv_heads(), kv_heads, ceil_div(heads.begin, shape.group));
  k = layer.apply_rope(k, kv_heads.size(), shape.head_dim);
  return layer.attend(q, k, x[2]);
}

Branch attention_by_heads(const AttentionLayer& layer) {
  StageParts& parts = layer.parts;
  const ModelSpec& model = parts.model;
  const auto kv_rows = [&](const char* site) {
    const int64_t size = model.head_dim();
    Piece rows = parts.rows(layer.name + site, model.kv_heads() * size, model.width(),
                            parts.slices.kv_heads.scaled(size));
    rows.tensor.leaves = model.kv_heads();
    return rows;
  };
  const std::vector<Piece> first{layer.q_rows(model.width()), kv_rows("k"), kv_rows("v")};
  return {first, [layer, first, &parts](ValueId qkv) {
            const ValueId bias = parts.model.qkv_bias() ? parts.bias_of(layer.name + "qkv", first) : kNoValue;
            return layer.project_out(attend_to_heads(layer, add(parts.graph, {.branch = qkv, .bias = bias})));
          }};
}

}  // namespace

AttentionLayer::AttentionLayer(StageParts& stage, int64_t layer, std::string layer_name)
    : parts(stage), name(std::move(layer_name)), spec(layer_of(stage.model, layer)) {
  const ModelSpec& model = parts.model;
  const auto scale = static_cast<float>(model.score_scale() /
                                        static_cast<double>(model.scale_scores_by_layer() ? layer + 1 : 1));
  shape = {.seq_len = parts.options.seq_len,
           .head_dim = key_dim(model, spec),
           .value_dim = value_dim(model),
           .heads = parts.slices.heads,
           .group = model.heads() / model.kv_heads(),
           .scale = scale,
           .cap = static_cast<float>(model.attention_cap()),
           .bias_scale = spec.position() == proto::POSITION_SHAW ? scale : 1,
           .window = spec.window(),
           .stride = spec.stride(),
           .dropout = parts.dropout(name + "attention", model.attention_dropout()),
           .causal = !parts.options.masks_documents};
}

Piece AttentionLayer::query_rows(const char* site, int64_t size, int64_t inputs, double spread) const {
  return parts.rows(name + site, parts.model.heads() * size, inputs, shape.heads.scaled(size), spread);
}

Piece AttentionLayer::q_rows(int64_t inputs) const {
  const double usual_scale = 1 / std::sqrt(shape.head_dim);
  return query_rows("q", shape.head_dim, inputs, std::min(1.0, usual_scale / parts.model.score_scale()));
}

ValueId AttentionLayer::apply_rope(ValueId x, int64_t heads, int64_t head_dim, int64_t first) const {
  if (!spec.has_rope()) return x;
  const ValueId angles = rope_angles(parts.graph, parts.most_positions(), spec.rope());
  return rope(parts.graph, x, parts.positions(), angles,
              {heads, head_dim, first, spec.rope().pairs() == proto::ROPE_PAIRS_ADJACENT});
}

DistanceBias AttentionLayer::distance_bias(ValueId q) const {
  const ModelSpec& model = parts.model;
  Graph& graph = parts.graph;
  switch (spec.position()) {
    case proto::POSITION_ALIBI: return {.slopes = alibi_slopes(graph, model.heads(), shape.heads)};
    case proto::POSITION_SHAW: {
      const LogicalTensor keys =
          parts.matrix(name + "distance_keys", model.shaw_distance() + 1, shape.head_dim);
      return {.buckets = clipped_distances(graph, model.shaw_distance()),
              .by_bucket = linear_by_head(graph, q, parts.whole(keys, Placement::shared), "by_distance")};
    }
    case proto::POSITION_T5: {
      // One table serves every layer.
      const auto [table, slice] = parts.rows("distance_bias", model.heads(), model.t5_buckets(), shape.heads);
      const ValueId rows = parts.parameter({table.name, Placement::split_rows, {{table, slice}}, true});
      return {.buckets = logarithmic_buckets(graph, model.t5_buckets(), model.t5_distance()),
              .by_bucket = broadcast(graph, rows, q)};
    }
    default: return {};
  }
}

ValueId AttentionLayer::cache(const char* site, int64_t cols) const {
  const int64_t positions = parts.options.generated_positions;
  const bool forgets = shape.window > 0 && shape.stride == 0;
  return parts.graph.cache(name + site, forgets ? std::min(shape.window, positions) : positions, cols);
}

ValueId AttentionLayer::sinks() const {
  if (!parts.model.attention_sinks()) return kNoValue;
  const LogicalTensor tensor{name + "sinks.weight", {parts.model.heads()}};
  return parts.parameter(Parameter::of(tensor, tensor.rows(shape.heads), Placement::split_rows));
}

ValueId AttentionLayer::attend(ValueId q, ValueId k, ValueId v) const {
  Graph& graph = parts.graph;
  const DistanceBias bias = distance_bias(q);
  if (!generates()) {
    const ValueId visible = graph.batch_input("visible_keys", BatchColumns::kVisibleKeys);
    Attention op{q, k, v, visible, shape, bias, parts.noise_for(shape.dropout)};
    if (graph.is_exact() && shape.group > 1) {
      op.k = repeat_heads(graph, k, shape, parts.model.heads());
      op.v = repeat_heads(graph, v, shape, parts.model.heads());
      op.shape.group = 1;
    }
    const StageOptions& options = parts.options;
    return options.context_rank.count == 1 && !graph.is_exact()
               ? attention(graph, op, sinks())
               : context_attention(graph, op, sinks(), options.context_rank, options.backward.overlaps);
  }
  const ValueId y =
      graph.activation_beside(q, "attended", shape.heads.size() * shape.value_dim, graph[q].placement);
  const CachedAttention op{
      q,    k, v,      parts.positions(), cache("keys", graph[k].cols), cache("values", graph[v].cols), shape,
      bias, y, sinks()};
  graph.emit(op);
  graph.emit(KvCacheWrite{k, op.positions, op.key_cache});
  graph.emit(KvCacheWrite{v, op.positions, op.value_cache});
  return y;
}

ValueId AttentionLayer::project_out(ValueId attended) const {
  return parts.project_out(attended, name + "attention_out", parts.model.heads() * shape.value_dim,
                           shape.heads.scaled(shape.value_dim));
}

Branch attention_branch(StageParts& parts, int64_t layer, const std::string& name) {
  const AttentionLayer attention(parts, layer, name);
  Branch branch = parts.model.latent() ? latent_attention(attention) : attention_by_heads(attention);
  if (parts.model.attention_out_bias()) branch.biased_output = name + "attention_out";
  return branch;
}

}  // namespace kerf
