#include <cfloat>
#include <cmath>

#include "worker/kernels/cuda/experts/kernels.h"
#include "worker/kernels/cuda/packs.cuh"

// Routing takes a block of one warp for each token, whose lanes share out the experts.
namespace kerf::cuda {
namespace {

struct RouterMatrices {
  Matrix<float> logits, bias, choice_bias, sequence_weights, scores, routes;

  // NOLINTNEXTLINE(google-explicit-constructor): launches pass RouterTensors for these
  RouterMatrices(const RouterTensors& t)
      : logits(t.logits),
        bias(t.bias),
        choice_bias(t.choice_bias),
        sequence_weights(t.sequence_weights),
        scores(t.scores),
        routes(t.routes) {}

  __device__ float sequence_weight() const {
    return blockIdx.x < sequence_weights.rows ? sequence_weights(blockIdx.x) : 0;
  }
};

template <class Body>
__device__ void for_lanes(int64_t count, const Body& body) {
  for (int index = lane_id(); index < count; index += kWarp) body(index);
}

template <class Term>
__device__ float sum_over_lanes(int64_t count, const Term& term) {
  float sum = 0;
  for_lanes(count, [&](int index) { sum += term(index); });
  return reduce_lanes(sum, Sum{});
}

__device__ void turn_into_scores(float* logits, int64_t experts, bool is_sigmoid) {
  if (is_sigmoid)
    return for_lanes(experts, [&](int expert) { logits[expert] = 1 / (1 + exponential(-logits[expert])); });
  float peak = -FLT_MAX;
  for_lanes(experts, [&](int expert) { peak = fmaxf(peak, logits[expert]); });
  peak = reduce_lanes(peak, Largest{});
  const float total = sum_over_lanes(
      experts, [&](int expert) { return logits[expert] = exponential(logits[expert] - peak); });
  for_lanes(experts, [&](int expert) { logits[expert] /= total; });
}

__device__ void rule_out_groups(float* keys, int64_t experts, const RouterKind& kind) {
  float* group_scores = keys + experts;
  const auto size = static_cast<int>(experts / kind.groups);
  __syncthreads();
  for_lanes(kind.groups, [&](int group) {
    float best = -INFINITY;
    float second = -INFINITY;
    for (int expert = group * size; expert < (group + 1) * size; ++expert) {
      second = fmaxf(second, fminf(best, keys[expert]));
      best = fmaxf(best, keys[expert]);
    }
    group_scores[group] = kind.adds_two_best ? best + second : best;
  });
  __syncthreads();
  for_lanes(kind.groups, [&](int group) {
    int ahead = 0;
    for (int other = 0; other < kind.groups; ++other)
      ahead += group_scores[other] > group_scores[group] ||
                       (group_scores[other] == group_scores[group] && other < group)
                   ? 1
                   : 0;
    if (ahead < kind.groups_per_token) return;
    for (int expert = group * size; expert < (group + 1) * size; ++expert) keys[expert] = -INFINITY;
  });
}

// A lane reads and rules out only its own keys.
__device__ int take_best(float* keys, int64_t experts) {
  float best = -INFINITY;
  int own = 0;
  for_lanes(experts, [&](int expert) {
    if (keys[expert] <= best) return;
    best = keys[expert];
    own = expert;
  });
  const bool has_best = best == reduce_lanes(best, Largest{});
  const int chosen = -reduce_lanes(has_best ? -own : -INT32_MAX, Largest{});
  if (has_best && own == chosen) keys[chosen] = -INFINITY;
  return chosen;
}

// Shared memory has the scores, the keys that they are chosen by, and the groups' scores.
__global__ void route_tokens_kernel(RouterKind kind, RouterMatrices in) {
  const int64_t token = blockIdx.x;
  const int64_t experts = in.scores.cols;
  float* chosen = &in.routes(token);
  float* weights = chosen + kind.per_token;
  if (in.sequence_weight() == 0) {
    return for_lanes(kind.per_token, [&](int index) {
      chosen[index] = -1;
      weights[index] = 0;
    });
  }
  auto* scores = shared_memory<float>();
  float* keys = scores + experts;
  for_lanes(experts,
            [&](int expert) { scores[expert] = in.logits(token, expert) + (in.bias ? in.bias(expert) : 0); });
  turn_into_scores(scores, experts, kind.is_sigmoid);
  for_lanes(experts, [&](int expert) {
    in.scores(token, expert) = scores[expert];
    // A score that is not a number can still be chosen, and so reaches the loss.
    keys[expert] = fmaxf(scores[expert] + (in.choice_bias ? in.choice_bias(expert) : 0), -FLT_MAX);
  });
  if (kind.groups > 1) rule_out_groups(keys, experts, kind);
  __syncthreads();
  float total = 0;
  for (int index = 0; index < kind.per_token; ++index) {
    const int expert = take_best(keys, experts);
    total += scores[expert];
    if (index % kWarp == lane_id()) chosen[index] = static_cast<float>(expert);
  }
  total = kind.renormalizes ? total + kLeastScoreSum : 1;
  for_lanes(kind.per_token, [&](int index) {
    weights[index] = scores[static_cast<int>(chosen[index])] / total * kind.scale;
  });
}

// A block for each sequence and expert.
__global__ void count_choices_kernel(Matrix<float> routes, int64_t seq_len, Matrix<float> counts) {
  float count = 0;
  for (int64_t place = threadIdx.x; place < seq_len; place += blockDim.x) {
    for (int64_t index = 0; index < routes.cols / 2; ++index)
      count += routes(blockIdx.x * seq_len + place, index) == static_cast<float>(blockIdx.y) ? 1 : 0;
  }
  count = reduce_block(count, Sum{});
  if (threadIdx.x == 0) counts(blockIdx.x, blockIdx.y) = count;
}

// Shared memory has the scores' gradient.
template <class T>
__global__ void route_tokens_grad_kernel(RouteTokens op, RouterMatrices in, Matrix<float> counts,
                                         Matrix<float> d_weights, Matrix<T> d_logits) {
  const int64_t token = blockIdx.x;
  const int64_t experts = d_logits.cols;
  const RouterKind& kind = op.kind;
  if (in.sequence_weight() == 0)
    return for_lanes(experts, [&](int expert) { d_logits(token, expert) = static_cast<T>(0.0F); });
  const float* scores = &in.scores(token);
  auto* d_scores = shared_memory<float>();
  for_lanes(experts, [&](int expert) { d_scores[expert] = 0; });
  if (counts) {
    const float* count = &counts(token / op.seq_len);
    const float choices = sum_over_lanes(experts, [&](int expert) { return count[expert]; });
    const float total = sum_over_lanes(experts, [&](int expert) { return scores[expert]; }) + kLeastScoreSum;
    const float mean =
        sum_over_lanes(experts, [&](int expert) { return count[expert] * scores[expert]; }) / total;
    const float factor = op.balance * in.sequence_weight() * static_cast<float>(experts * kind.per_token) /
                         choices / choices / total;
    for_lanes(experts, [&](int expert) { d_scores[expert] = factor * (count[expert] - mean); });
  }
  const auto expert_of = [&](int index) { return static_cast<int>(in.routes(token, index)); };
  float total = 1;
  float through_total = 0;
  if (kind.renormalizes) {
    total =
        sum_over_lanes(kind.per_token, [&](int index) { return scores[expert_of(index)]; }) + kLeastScoreSum;
    through_total = sum_over_lanes(kind.per_token, [&](int index) {
      return d_weights(token, index) * in.routes(token, kind.per_token + index);
    });
  }
  __syncthreads();
  for_lanes(kind.per_token, [&](int index) {
    d_scores[expert_of(index)] += (kind.scale * d_weights(token, index) - through_total) / total;
  });
  __syncthreads();
  const float mean = sum_over_lanes(experts, [&](int expert) { return scores[expert] * d_scores[expert]; });
  for_lanes(experts, [&](int expert) {
    const float slope = kind.is_sigmoid ? d_scores[expert] * (1 - scores[expert]) : d_scores[expert] - mean;
    d_logits(token, expert) = static_cast<T>(scores[expert] * slope);
  });
}

}  // namespace

void route_tokens(const Queue& queue, const RouterKind& kind, const RouterTensors& tensors) {
  launch("to launch route_tokens", route_tokens_kernel, blocks(tensors.routes.rows), kWarp,
         (2 * tensors.scores.cols + kind.groups) * size_of(DType::float32), queue, kind, tensors);
}

void count_choices(const Queue& queue, const Tensor& routes, int64_t seq_len, const Tensor& counts) {
  launch("to launch count_choices", count_choices_kernel, blocks(counts.rows, counts.cols),
         threads_for(seq_len), kReduceSharedBytes, queue, routes, seq_len, counts);
}

void route_tokens_grad(const Queue& queue, const RouteTokens& op, const RouterTensors& tensors,
                       const Tensor& counts, const Tensor& d_weights, const Tensor& d_logits) {
  with_type(d_logits, [&]<class T>(T) {
    launch("to launch route_tokens_grad", route_tokens_grad_kernel<T>, blocks(d_logits.rows), kWarp,
           d_logits.cols * size_of(DType::float32), queue, op, tensors, counts, d_weights, d_logits);
  });
}

}  // namespace kerf::cuda
