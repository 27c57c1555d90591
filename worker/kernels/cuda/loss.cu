#include <cfloat>
#include <cmath>

#include "worker/kernels/cuda/packs.cuh"

// A block a token, with logits [tokens, local vocabulary].
namespace kerf::cuda {
namespace {

constexpr int kMostThreads = 512;

// One pass: each thread keeps its own peak, and its sum relative to that.
template <class T>
__global__ void logit_stats_kernel(Matrix<T> logits, Matrix<int32_t> targets, int64_t first_id, int64_t part,
                                   bool clears_others, SoftCap cap, Matrix<float> stats) {
  const int64_t token = blockIdx.x;
  float peak = -FLT_MAX;
  float sum = 0;
  for_packs_of_block(logits.cols, [&](int64_t col) {
    Pack in = logits.pack(token, col, -INFINITY);
    if (cap) each([&](int i) { in.at[i] = col + i < logits.cols ? cap(in.at[i]).value : -INFINITY; });
    const float before = peak;
    each([&](int i) { peak = fmaxf(peak, in.at[i]); });
    sum *= exponential(before - peak);
    each([&](int i) { sum += exponential(in.at[i] - peak); });
  });
  const float row_peak = reduce_block(peak, Largest{});
  sum = reduce_block(sum * exponential(peak - row_peak), Sum{});

  const int64_t target = targets(token) - first_id;
  for (int64_t col = threadIdx.x; col < stats.cols; col += blockDim.x) {
    float value = col == part ? row_peak + logf(sum) : 0;
    const bool has_target = col == stats.cols - 1 && 0 <= target && target < logits.cols;
    if (has_target) {
      value = static_cast<float>(logits(token, target));
      if (cap) value = cap(value).value;
    }
    if (clears_others || has_target || col == part) stats(token, col) = value;
  }
}

template <class T>
__global__ void cross_entropy_kernel(Matrix<T> logits, Matrix<int32_t> targets, Matrix<float> stats,
                                     Matrix<float> weights, int64_t first_id, float z_loss, SoftCap cap,
                                     Matrix<float> losses, Matrix<T> d_logits) {
  const int64_t token = blockIdx.x;
  const int64_t parts = stats.cols - 1;
  float peak = -FLT_MAX;
  for (int64_t part = 0; part < parts; ++part) peak = fmaxf(peak, stats(token, part));
  float sum = 0;
  for (int64_t part = 0; part < parts; ++part) sum += exponential(stats(token, part) - peak);
  const float log_z = peak + logf(sum);
  const float weight = weights(token);
  if (threadIdx.x == 0) losses(token) = weight == 0 ? 0 : log_z - stats(token, parts);
  if (!d_logits) return;

  const int64_t target = targets(token) - first_id;
  const float factor = weight * (1 + 2 * z_loss * log_z);
  for_packs_of_block(logits.cols, [&](int64_t col) {
    Pack out = logits.pack(token, col);
    const auto gradient = [&](int i, Point logit) {
      return logit.slope * (factor * exponential(logit.value - log_z) - (col + i == target ? weight : 0));
    };
    if (cap) {
      each([&](int i) { out.at[i] = gradient(i, cap(out.at[i])); });
    } else {
      each([&](int i) { out.at[i] = gradient(i, {out.at[i], 1}); });
    }
    d_logits.put(token, col, out);
  });
}

}  // namespace

void logit_stats(const Queue& queue, const LossTensors& tensors, int64_t first_id, int64_t first_part,
                 const Leaves& parts, float cap) {
  for (int64_t part = 0, begin = 0; part < std::ssize(parts); begin = parts[part++]) {
    const Tensor logits = tensors.logits.col_slice({begin, parts[part]});
    with_type(logits, [&]<class T>(T) {
      launch("to launch logit_stats", logit_stats_kernel<T>, blocks(logits.rows),
             threads_for(logits.cols, kMostThreads), kReduceSharedBytes, queue, logits, tensors.targets,
             first_id + begin, first_part + part, part == 0, cap, tensors.stats);
    });
  }
}

void cross_entropy(const Queue& queue, const LossTensors& tensors, int64_t first_id, float z_loss,
                   float cap) {
  const Tensor& logits = tensors.logits;
  with_type(logits, [&]<class T>(T) {
    launch("to launch cross_entropy", cross_entropy_kernel<T>, blocks(logits.rows),
           threads_for(logits.cols, kMostThreads), 0, queue, logits, tensors.targets, tensors.stats,
           tensors.weights, first_id, z_loss, cap, tensors.losses, tensors.d_logits);
  });
}

}  // namespace kerf::cuda
