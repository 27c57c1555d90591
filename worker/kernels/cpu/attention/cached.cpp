#include <omp.h>

#include <limits>

#include "worker/kernels/cpu/kernels.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/kernels/cpu/attention/cached.cpp"
#include <hwy/foreach_target.h>
#include "worker/kernels/cpu/functions-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace kerf::cpu::HWY_NAMESPACE {

// One head of one query. Generation has few queries, so reading the cache is the cost, and tiles would not
// pay.
class CachedQuery {
 public:
  CachedQuery(const CachedAttention& op, const Call& call, int64_t token, int64_t head)
      : op_(op),
        call_(call),
        shape_(op.shape),
        token_(token),
        head_(head),
        first_new_(*call[op.positions].row<int32_t>(0)),
        position_(first_new_ + token),
        keys_{
            shape_.window > 0 && shape_.stride == 0 ? std::max<int64_t>(0, position_ + 1 - shape_.window) : 0,
            position_ + 1} {}

  // `y` has room for a head's result, and `scores` for each key.
  void attend(float* y, float* scores) const {
    const Row q = Row::of(call_[op_.q], token_) + head_ * shape_.head_dim;
    std::fill_n(scores, keys_.size(), 0.0F);
    for_keys(op_.k, op_.key_cache, shape_.head_dim, [&](int64_t index, Row key) HWY_ATTR {
      Vec dot = splat(0);
      for_each_part(shape_.head_dim,
                    [&](auto part) HWY_ATTR { dot = hn::MulAdd(part.load(q), part.load(key), dot); });
      scores[index] = sum_of(dot) * shape_.scale;
    });
    const float total = weigh(scores);

    std::fill_n(y, shape_.value_dim, 0.0F);
    for_keys(op_.v, op_.value_cache, shape_.value_dim, [&](int64_t index, Row value) HWY_ATTR {
      const Vec weight = splat(scores[index] / total);
      for_each_part(shape_.value_dim, [&](auto part) HWY_ATTR {
        part.store(hn::MulAdd(weight, part.load(value), part.load(y)), y);
      });
    });
    copy_row(y, shape_.value_dim, Row::of(call_[op_.y], token_) + head_ * shape_.value_dim);
  }

 private:
  // Calls body(index among keys_, this head's vector) for each key that the query sees.
  template <class Body>
  HWY_INLINE void for_keys(ValueId fresh, ValueId cached, int64_t size, const Body& body) const {
    const Range columns = Range{0, 1}.shifted(shape_.kv_head_of(head_)).scaled(size);
    const Tensor rows = call_[fresh].col_slice(columns);
    const Tensor cache = call_[cached].col_slice(columns);
    int64_t slot = keys_.begin % cache.rows;
    for (int64_t key = keys_.begin; key < keys_.end; ++key, slot = slot + 1 == cache.rows ? 0 : slot + 1) {
      if (!shape_.reaches(position_ - key)) continue;
      body(key - keys_.begin, key < first_new_ ? Row::of(cache, slot) : Row::of(rows, key - first_new_));
    }
  }

  // Turns the scaled dot products into weights, and returns their sum.
  HWY_INLINE float weigh(float* scores) const {
    constexpr float kNothing = -std::numeric_limits<float>::infinity();
    if (const float cap = shape_.cap; cap > 0) {
      for_each_part(keys_.size(), [&](auto part) HWY_ATTR {
        part.store(splat(cap) * tanh(part.load(scores) * splat(1 / cap)), scores);
      });
    }
    const Tensor buckets = call_[op_.bias.buckets];
    const Tensor by_bucket = call_[op_.bias.by_bucket];
    const Row biases = Row::of(by_bucket, token_) + head_ * (by_bucket.cols / shape_.heads.size());
    const float slope = op_.bias.slopes == kNoValue ? 0 : *call_[op_.bias.slopes].row(head_);
    const float sink = op_.sinks == kNoValue ? kNothing : *call_[op_.sinks].row(head_);
    float peak = sink;
    for (int64_t index = 0; index < keys_.size(); ++index) {
      const int64_t distance = keys_.size() - 1 - index;
      float& score = scores[index];
      score = shape_.reaches(distance) ? score - slope * static_cast<float>(distance) : kNothing;
      if (buckets)
        score += shape_.bias_scale *
                 biases[static_cast<int64_t>(*buckets.row(std::min(distance, buckets.rows - 1)))];
      peak = std::max(peak, score);
    }
    Vec total = splat(0);
    for_each_part(keys_.size(), [&](auto part) HWY_ATTR {
      const Vec weight = exp_of_negative(part.load(scores, kNothing) - splat(peak));
      part.store(weight, scores);
      total = total + weight;
    });
    return sum_of(total) + std::exp(sink - peak);
  }

  const CachedAttention& op_;
  const Call& call_;
  AttentionShape shape_;
  int64_t token_;
  int64_t head_;
  int64_t first_new_;  // the first position that is not in the cache
  int64_t position_;
  Range keys_;
};

void attend_to_cache(const CachedAttention& op, const Call& call) {
  const int64_t heads = op.shape.heads.size();
  const int64_t tokens = call[op.q].rows;
  const int64_t thread_floats = op.shape.value_dim + call[op.key_cache].rows;
#pragma omp parallel for
  for (int64_t item = 0; item < heads * tokens; ++item) {
    float* memory = call.workspace + omp_get_thread_num() * thread_floats;
    CachedQuery(op, call, item % tokens, item / tokens).attend(memory, memory + op.shape.value_dim);
  }
}

}  // namespace kerf::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kerf::cpu {

HWY_EXPORT(attend_to_cache);

void run(const CachedAttention& op, const Call& call) {
  HWY_DYNAMIC_DISPATCH(attend_to_cache)(op, call);
}

}  // namespace kerf::cpu
#endif
