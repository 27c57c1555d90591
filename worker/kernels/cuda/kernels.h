#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <span>

#include "core/tensor.h"
#include "model/graph/matmul_padding.h"
#include "model/graph/ops/activation.h"
#include "model/graph/ops/attention.h"
#include "model/graph/ops/norm.h"
#include "model/graph/ops/rope.h"
#include "worker/optim/adamw.h"
#include "worker/optim/muon.h"
#include "worker/optim/square_limbs.h"
#include "worker/state/slice_checksum.h"

// Our own CUDA kernels; the ops in model/graph/ops say what they compute. Activations are float32 or bf16,
// and arithmetic is float32 in both. No atomic ever rounds, so each repeats its bits.
namespace kerf::cuda {

struct Queue {
  cudaStream_t stream = nullptr;
  std::byte* workspace = nullptr;
  int64_t shared_bytes = 0;  // the most that a block may have
  int sm_count = 0;
};

void embed(const Queue& queue, const Tensor& ids, const Tensor& table, int64_t first_id, const Tensor& y);
void embed_grad(const Queue& queue, const Tensor& ids, const Tensor& dy, int64_t first_id,
                const Tensor& d_table);
int64_t embed_grad_workspace_bytes(int64_t tokens, int64_t width);

// Each element of `to` gets the one at its place in `from`, or zero if there is none.
void copy_padded(const Queue& queue, const Tensor& from, const Tensor& to);
// Between -1 and 1.
void fill_noise(const Queue& queue, const Tensor& x);

struct TermTensors {
  Tensor x, branch, bias, noise;
  float scale = 1;
  Dropout dropout;
};
void add(const Queue& queue, const TermTensors& terms, const Tensor& sum);

// Sums over tokens are taken within runs of this many, into the workspace, and then over the runs.
inline constexpr int64_t kRunTokens = 32;
inline int64_t runs_bytes(int64_t tokens, int64_t width) {
  return ceil_div(tokens, kRunTokens) * width * size_of(DType::float32);
}
// total += the rows of by_run, which it may change. Where those are several times as wide as total, all their
// parts are added.
void add_runs(const Queue& queue, const Tensor& by_run, const Tensor& total);
// Its workspace is runs_bytes.
void sum_rows(const Queue& queue, const Tensor& x, const Tensor& total);

// With kerf's own kernel, whose order of sums depends on nothing but the leaves, if there are any.
void multiply_in_fixed_order(const Queue& queue, const LinearPass& pass, const Leaves& leaves,
                             float units_in_one);
void add_exactly(const Queue& queue, const Tensor& x, const Tensor& term, float units_in_one,
                 const Tensor& sum);
// The two forms of SumExactly.
void add_by_ids(const Queue& queue, const Tensor& x, const Tensor& ids, int64_t first_id, float units_in_one,
                const Tensor& total);
void add_all_rows(const Queue& queue, const Tensor& x, const Tensor& s, const Tensor& stats,
                  float units_in_one, const Tensor& total);
void round_sum(const Queue& queue, const Tensor& sum, float units_in_one, const Tensor& y);
void add_squares_exactly(const Queue& queue, const Tensor& x, const SquareLimbs& limbs, const Tensor& totals);
void add_checksum(const Queue& queue, const SliceChecksum& slice);

struct NormTensors {
  TermTensors terms;  // with no branch, s is given
  Tensor s, gain, bias, squares, y, stats;
};
struct NormGradTensors {
  Tensor s, gain, stats, dy, d_residual, overlap, ds, d_gain, d_bias;
};
void norm(const Queue& queue, const NormKind& kind, const SplitRows& split, const NormTensors& tensors);
// Its workspace is twice runs_bytes.
void norm_grad(const Queue& queue, const NormKind& kind, const SplitRows& split,
               const NormGradTensors& tensors);
void row_dots(const Queue& queue, const Tensor& a, const Tensor& b, const Tensor& gain, Range columns,
              const Tensor& dots);

void rope(const Queue& queue, const Tensor& x, const Tensor& positions, const Tensor& angles,
          const RopeShape& shape, bool backwards, const Tensor& y);
void join_heads(const Queue& queue, const Tensor& own, const Tensor& common, int64_t heads, const Tensor& y);
void join_heads_grad(const Queue& queue, const Tensor& dy, int64_t heads, const Tensor& d_own,
                     const Tensor& d_common);

void activate(const Queue& queue, ActivationKind kind, const Tensor& x, const Tensor& bias, const Tensor& y);
void activate_grad(const Queue& queue, ActivationKind kind, const Tensor& x, const Tensor& bias,
                   const Tensor& dy, const Tensor& dx);

struct BiasTensors {
  Tensor slopes, buckets, by_bucket;
};
// The gradients are null in the forward pass. lse is dense, and holds its numbers in cuDNN's order,
// [sequence, head, token], so that either's backward pass can follow the other's forward one.
struct AttentionTensors {
  Tensor q, k, v, visible_keys, y, lse;
  Tensor dy, dq, dk, dv;
  BiasTensors bias;
  Tensor noise, d_by_bucket;
  // On the host, unless the mask is plain causal: each document's first token, and then the number of tokens.
  std::span<const int32_t> document_edges;
};
int64_t attention_workspace_bytes(const Queue& queue, const AttentionShape& shape,
                                  const AttentionTensors& like);
void attention(const Queue& queue, const AttentionShape& shape, const AttentionTensors& tensors);
void attention_grad(const Queue& queue, const AttentionShape& shape, const AttentionTensors& tensors);

struct CachedTensors {
  Tensor q, k, v, positions, key_cache, value_cache;
  BiasTensors bias;
  Tensor y, sinks;
};
void cached_attention(const Queue& queue, const AttentionShape& shape, const CachedTensors& tensors);
int64_t cached_attention_workspace_bytes(const AttentionShape& shape);
void kv_cache_write(const Queue& queue, const Tensor& x, const Tensor& positions, const Tensor& cache);

struct SinkTensors {
  Tensor sinks, y, lse;
  int64_t query_len;
};

void join_sinks(const Queue& queue, const SinkTensors& tensors);
void sink_grad(const Queue& queue, const SinkTensors& tensors, const Tensor& dy, const Tensor& terms);

struct LossTensors {
  Tensor logits, targets, stats, weights, losses, d_logits;
};
void logit_stats(const Queue& queue, const LossTensors& tensors, int64_t first_id, int64_t first_part,
                 const Leaves& parts, float cap);
void cross_entropy(const Queue& queue, const LossTensors& tensors, int64_t first_id, float z_loss, float cap);

inline constexpr int64_t kSquaresWorkspaceBytes = 1024 * sizeof(double);
void add_up(const Queue& queue, const Tensor& x, double unit, const Tensor& total);
void add_squares(const Queue& queue, const Tensor& x, const Tensor& total);
void adamw(const Queue& queue, const AdamW& step);
void take_momentum(const Queue& queue, const MuonMomentum& step);
void descend(const Queue& queue, const MuonDescent& step);
// Two steps of NewtonSchulz: `to` is padded, as in copy_padded; and the square becomes the polynomial.
void normalize(const Queue& queue, const Tensor& from, const Tensor& squares, const Tensor& to);
void find_polynomial(const Queue& queue, const Tensor& gram, const Tensor& square);

}  // namespace kerf::cuda
