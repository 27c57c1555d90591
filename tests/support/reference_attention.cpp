#include <functional>

#include "tests/support/reference_memory.h"

namespace kerf::test {
namespace {

// A key that a query sees.
struct Pair {
  int64_t place;
  const double* key;
  const double* value;
  double product = 0;  // scaled
  int64_t bias_column = 0;
  double weight = 0;
  double kept = 1;
};

struct Query {
  int64_t token;
  int64_t head;
  int64_t place;
  std::vector<Pair> pairs;
  double lse = 0;
};

int64_t kv_head_of(const AttentionShape& shape, int64_t head) {
  return (shape.heads.begin + head) / shape.group - shape.heads.begin / shape.group;
}

// Drops the pairs that are out of reach, and gives the others their weights.
void weigh(ReferenceMemory& at, const AttentionShape& shape, const DistanceBias& bias, const Matrix& q,
           Query& query) {
  std::erase_if(query.pairs, [&](const Pair& pair) {
    const int64_t distance = query.place - pair.place;
    return shape.window > 0 && distance >= shape.window &&
           (shape.stride == 0 || distance % shape.stride != 0);
  });
  const Matrix slopes = at(bias.slopes), buckets = at(bias.buckets), by_bucket = at(bias.by_bucket);
  for (Pair& pair : query.pairs) {
    const int64_t distance = query.place - pair.place;
    pair.product = shape.scale * sum(shape.head_dim, [&](int64_t i) {
                     return q(query.token, query.head * shape.head_dim + i) * pair.key[i];
                   });
    pair.weight =
        capped(pair.product, shape.cap) - slopes.element(query.head, 0) * static_cast<double>(distance);
    if (!by_bucket) continue;
    pair.bias_column = query.head * (by_bucket.cols / shape.heads.size()) +
                       buckets.whole(std::min(distance, buckets.rows - 1));
    pair.weight += shape.bias_scale * by_bucket(query.token, pair.bias_column);
  }
  query.lse = log_sum_exp(std::ssize(query.pairs), [&](int64_t j) { return query.pairs[j].weight; });
  for (Pair& pair : query.pairs) pair.weight = std::exp(pair.weight - query.lse);
}

// What a sink leaves of a softmax to the keys.
double share_beside(double sink, double lse) {
  return 1 / (1 + std::exp(sink - lse));
}

void mix(const AttentionShape& shape, const Query& query, const Matrix& y) {
  for (const Pair& pair : query.pairs) {
    for (int64_t i = 0; i < shape.value_dim; ++i)
      y(query.token, query.head * shape.value_dim + i) += pair.weight * pair.kept * pair.value[i];
  }
}

void each_query(ReferenceMemory& at, const Attention& op, const std::function<void(const Query&)>& body) {
  const Matrix q = at(op.q), k = at(op.k), v = at(op.v), visible = at(op.visible_keys), noise = at(op.noise);
  const AttentionShape& shape = op.shape;
  at(op.lse).each([&](int64_t t, int64_t head) {
    Query query{t, head, shape.first_query + t % shape.query_len()};
    const int64_t kv = kv_head_of(shape, head);
    for (int64_t place = visible.whole(t, 0); place < visible.whole(t, 1); ++place) {
      const int64_t row = t / shape.query_len() * shape.seq_len + place;
      Pair& pair =
          query.pairs.emplace_back(Pair{place, &k(row, kv * shape.head_dim), &v(row, kv * shape.value_dim)});
      if (!shape.dropout) continue;
      const uint32_t key = shape.dropout.row_key(static_cast<int32_t>(noise(t)), shape.heads.begin + head);
      pair.kept = shape.dropout.factor(key, place);
    }
    weigh(at, shape, op.bias, q, query);
    body(query);
  });
}

}  // namespace

void apply_attention(ReferenceMemory& at, const Attention& op) {
  each_query(at, op, [&](const Query& query) {
    mix(op.shape, query, at(op.y));
    at(op.lse)(query.token, query.head) = query.lse;
  });
}

void apply_attention(ReferenceMemory& at, const JoinSinks& op) {
  const Matrix sinks = at(op.sinks), y = at(op.y), lse = at(op.lse);
  const int64_t size = y.cols / lse.cols;
  y.each([&](int64_t t, int64_t i) { y(t, i) *= share_beside(sinks(i / size), lse(t, i / size)); });
  lse.each(
      [&](int64_t t, int64_t head) { lse(t, head) -= std::log(share_beside(sinks(head), lse(t, head))); });
}

void apply_attention(ReferenceMemory& at, const SinkGrad& op) {
  const Matrix sinks = at(op.forward.sinks), y = at(op.forward.y), lse = at(op.forward.lse), dy = at(op.dy);
  const int64_t size = y.cols / lse.cols;
  y.each([&](int64_t t, int64_t i) {
    at(op.terms)(t, i / size) -= std::exp(sinks(i / size) - lse(t, i / size)) * y(t, i) * dy(t, i);
  });
}

void apply_attention(ReferenceMemory& at, const AttentionGrad& op) {
  const AttentionShape& shape = op.forward.shape;
  const Matrix q = at(op.forward.q), dy = at(op.dy), dq = at(op.dq), dk = at(op.dk), dv = at(op.dv);
  const Matrix d_by_bucket = at(op.d_by_bucket);
  each_query(at, op.forward, [&](const Query& query) {
    const int64_t t = query.token, kv = kv_head_of(shape, query.head);
    const double* d_out = &dy(t, query.head * shape.value_dim);
    const auto d_weight = [&](const Pair& pair) {
      return pair.kept * sum(shape.value_dim, [&](int64_t i) { return d_out[i] * pair.value[i]; });
    };
    // The weighted mean of d_weight. The op takes it from y as that was stored, rounding and all.
    const double* out = &at(op.forward.y)(t, query.head * shape.value_dim);
    const double mean = sum(shape.value_dim, [&](int64_t i) { return d_out[i] * out[i]; });
    for (const Pair& pair : query.pairs) {
      const int64_t row = t / shape.query_len() * shape.seq_len + pair.place;
      // A sink has taken its share.
      const double weight = pair.weight * std::exp(query.lse - at(op.forward.lse)(t, query.head));
      const double d_score = weight * (d_weight(pair) - mean);
      if (d_by_bucket) d_by_bucket(t, pair.bias_column) += shape.bias_scale * d_score;
      const double d_product = d_score * cap_slope(pair.product, shape.cap) * shape.scale;
      for (int64_t i = 0; i < shape.head_dim; ++i) {
        dq(t, query.head * shape.head_dim + i) += d_product * pair.key[i];
        dk(row, kv * shape.head_dim + i) += d_product * q(t, query.head * shape.head_dim + i);
      }
      for (int64_t i = 0; i < shape.value_dim; ++i)
        dv(row, kv * shape.value_dim + i) += weight * pair.kept * d_out[i];
    }
  });
}

void apply_attention(ReferenceMemory& at, const CachedAttention& op) {
  const AttentionShape& shape = op.shape;
  const Matrix positions = at(op.positions);
  const auto vector_at = [&](int64_t place, ValueId fresh, ValueId cached, int64_t column) {
    const int64_t row = place - positions.whole(0);
    return row >= 0 ? &at(fresh)(row, column) : &at(cached)(place % at(cached).rows, column);
  };
  for (int64_t t = 0; t < positions.rows; ++t) {
    for (int64_t head = 0; head < shape.heads.size(); ++head) {
      Query query{t, head, positions.whole(t)};
      const int64_t kv = kv_head_of(shape, head);
      for (int64_t place = 0; place <= query.place; ++place) {
        query.pairs.push_back({place, vector_at(place, op.k, op.key_cache, kv * shape.head_dim),
                               vector_at(place, op.v, op.value_cache, kv * shape.value_dim)});
      }
      weigh(at, shape, op.bias, at(op.q), query);
      if (const Matrix sinks = at(op.sinks)) {
        for (Pair& pair : query.pairs) pair.weight *= share_beside(sinks(head), query.lse);
      }
      mix(shape, query, at(op.y));
    }
  }
}

}  // namespace kerf::test
