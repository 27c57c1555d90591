#pragma once

#include <string_view>

#include "model/graph/ops/dropout.h"
#include "model/graph/value.h"

namespace kerf {

class Gradients;

// One dense pass of attention, over the pairs whose distance lies in a range and is a multiple of `step`. It
// cuts a sequence into `step` strands: element n of strand r is the sequence's element r + n step.
struct Sweep {
  static constexpr int64_t kAnyDistance = int64_t{1} << 40;

  int64_t step = 1;
  Range distances{0, kAnyDistance};

  // How many of a strand's elements lie before a place in the sequence.
  constexpr int64_t before(int64_t place, int64_t strand) const {
    return place <= strand ? 0 : ceil_div(place - strand, step);
  }
  // The elements of its own strand that the query at `place` meets, if it may see the places `visible`. It
  // may be none.
  constexpr Range keys_for(int64_t place, Range visible) const {
    const Range keys = intersect(visible, {place - distances.end + 1, place - distances.begin + 1});
    return {before(keys.begin, place % step), before(keys.end, place % step)};
  }
};

// A rank's heads, and how they attend. Its first query head may fall in the middle of a group.
struct AttentionShape {
  int64_t seq_len = 0;    // rows come in whole sequences of this many
  int64_t head_dim = 0;   // of q and k
  int64_t value_dim = 0;  // of v and y
  Range heads;            // query heads, by their index in the whole model
  int64_t group = 1;      // query heads for each KV head
  float scale = 1;        // of q k^T
  float cap = 0;          // 0: none
  float bias_scale = 1;
  int64_t window = 0;       // a query sees only distances below this; 0: all
  int64_t stride = 0;       // and also the distances that this divides; 0: no more
  Dropout dropout;          // of the weights, after the softmax
  bool causal = true;       // promises that each query's visible keys are just its sequence up to itself
  bool is_one_off = false;  // a library's plan for it would never be used again
  // Under context parallelism there is one sequence, cut short after a chunk, and only that chunk has
  // queries.
  bool is_chunk = false;
  int64_t first_query = 0;

  constexpr int64_t query_len() const { return seq_len - first_query; }

  constexpr Range kv_heads() const { return {heads.begin / group, ceil_div(heads.end, group)}; }
  // These two count heads from the rank's first.
  constexpr int64_t kv_head_of(int64_t head) const { return (heads.begin + head) / group - kv_heads().begin; }
  constexpr Range heads_of(int64_t kv_head) const {
    return intersect(Range{kv_head, kv_head + 1}.shifted(kv_heads().begin).scaled(group), heads)
        .shifted(-heads.begin);
  }

  constexpr bool reaches(int64_t distance) const {
    return window == 0 || distance < window || (stride > 0 && distance % stride == 0);
  }
  // The sweeps that between them meet each of those pairs once. A second goes on from the first's results.
  constexpr int sweeps() const {
    return stride > 0 && window > 0 && std::max(window, stride) < seq_len ? 2 : 1;
  }
  constexpr Sweep sweep(int index) const {
    if (index == 0) return {1, {0, window > 0 ? window : Sweep::kAnyDistance}};
    return {stride, {window, Sweep::kAnyDistance}};
  }
};

// What the distance d from a query back to a key adds to their score, after the cap:
// bias_scale * by_bucket[query, head, buckets[min(d, the last)]] - slopes[head] * d. Either part may be
// absent.
struct DistanceBias {
  ValueId slopes = kNoValue;     // [heads, 1], float32
  ValueId buckets = kNoValue;    // [distances, 1], float32 whole numbers that never fall
  ValueId by_bucket = kNoValue;  // [tokens, heads * the number of buckets]
};

// y = dropout(softmax(scores)) v for each head, over the keys that each query may see and its shape reaches.
// A score is s = scale q k, or cap * tanh(s / cap), plus the distance's bias.
struct Attention {
  static constexpr std::string_view kName = "attention";
  ValueId q;             // [tokens, heads * head_dim]
  ValueId k, v;          // [places, KV heads * head_dim or value_dim]: the tokens, unless those are a chunk
  ValueId visible_keys;  // [tokens, 2]: from the first of its document to itself, within the sequence
  AttentionShape shape;
  DistanceBias bias;
  ValueId noise = kNoValue;  // [tokens, 1], if there is dropout
  ValueId y = kNoValue;      // [tokens, heads * value_dim]
  ValueId lse = kNoValue;    // [tokens, heads], the log-sum-exp of the scores

  Operands operands() const {
    return {{q},
            {k},
            {v},
            {visible_keys},
            {bias.slopes},
            {bias.buckets},
            {bias.by_bucket},
            {noise},
            {y, Access::write},
            {lse, Access::write}};
  }
  Cost cost(const Graph& graph) const;
};

// Recomputes the weights from q, k and lse.
struct AttentionGrad {
  static constexpr std::string_view kName = "attention_grad";
  Attention forward;
  ValueId dy, dq, dk, dv;
  ValueId d_by_bucket = kNoValue;

  // With new memory for its results.
  static AttentionGrad of(const Attention& op, ValueId dy, Gradients& gradients);
  Operands operands() const;
  Cost cost(const Graph& graph) const;
};

// Gives the op its results, and returns y. For the sinks, see sinks.h.
ValueId attention(Graph& graph, Attention op, ValueId sinks = kNoValue);

// Attention for generating: the tokens are consecutive ones of a single sequence, whose earlier keys and
// values lie in caches. Those have a row for each position, or for each of the window if there is no stride.
// There is no dropout and no backward pass.
struct CachedAttention {
  static constexpr std::string_view kName = "cached_attention";
  ValueId q, k, v, positions;
  ValueId key_cache, value_cache;  // [rows, as k and v], with position p in row p modulo their rows
  AttentionShape shape;            // its seq_len is the most tokens at a time
  DistanceBias bias;
  ValueId y;
  ValueId sinks = kNoValue;  // as in JoinSinks

  Operands operands() const {
    return {{q},
            {k},
            {v},
            {positions},
            {key_cache},
            {value_cache},
            {bias.slopes},
            {bias.buckets},
            {bias.by_bucket},
            {sinks},
            {y, Access::write}};
  }
};

// Puts x's rows in a cache. If there are more than it holds, the last ones stay.
struct KvCacheWrite {
  static constexpr std::string_view kName = "kv_cache_write";
  ValueId x, positions, cache;

  Operands operands() const { return {{x}, {positions}, {cache, Access::update}}; }
};

}  // namespace kerf
