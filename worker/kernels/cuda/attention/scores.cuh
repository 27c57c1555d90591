#pragma once

#include "worker/kernels/cuda/packs.cuh"

namespace kerf::cuda {

// How the dot product of a query and a key becomes their score.
template <class T>
struct ScoreRule {
  float scale;
  SoftCap cap;
  float bias_scale;
  Matrix<float> slopes, buckets;
  Matrix<T> by_bucket;
  int64_t bucket_count;  // of a head

  ScoreRule(const AttentionShape& shape, const BiasTensors& bias)
      : scale(shape.scale),
        cap(shape.cap),
        bias_scale(shape.bias_scale),
        slopes(bias.slopes),
        buckets(bias.buckets),
        by_bucket(bias.by_bucket),
        bucket_count(bias.by_bucket.cols / shape.heads.size()) {}

  __device__ int last_distance() const { return static_cast<int>(buckets.rows) - 1; }
  __device__ int bucket_of(int distance) const {
    return static_cast<int>(buckets(std::min(distance, last_distance())));
  }
  __device__ float slope_of(int64_t head) const { return slopes ? slopes(head) : 0; }

  // The score, and its derivative by the dot product. `slope` is slope_of(head), which callers look up once.
  __device__ Point operator()(float product, int64_t token, int64_t head, float slope, int distance) const {
    Point score = cap ? cap(product * scale) : Point{product * scale, 1};
    score.value -= slope * static_cast<float>(distance);
    if (by_bucket)
      score.value +=
          bias_scale * static_cast<float>(by_bucket(token, head * bucket_count + bucket_of(distance)));
    return {score.value, score.slope * scale};
  }
};

}  // namespace kerf::cuda
