#pragma once

#include "model/graph/ops/experts.h"
#include "model/graph/ops/router.h"
#include "worker/kernels/cuda/kernels.h"
#include "worker/kernels/slot_table.h"

// The kernels of routers and experts. The host never learns how many slots are in use, so their grids are of
// a size that fills the card, and each block takes as many turns as there is work.
namespace kerf::cuda {

struct RouterTensors {
  Tensor logits, bias, choice_bias, sequence_weights, scores, routes;
};

void route_tokens(const Queue& queue, const RouterKind& kind, const RouterTensors& tensors);
void count_choices(const Queue& queue, const Tensor& routes, int64_t seq_len, const Tensor& counts);
void route_tokens_grad(const Queue& queue, const RouteTokens& op, const RouterTensors& tensors,
                       const Tensor& counts, const Tensor& d_weights, const Tensor& d_logits);

void sort_choices(const Queue& queue, const SlotTable& table, int64_t tokens);
void dispatch(const Queue& queue, const SlotTable& table, const Tensor& x, const Tensor& y);
void grouped_matmul(const Queue& queue, const SlotTable& table, const LinearPass& pass, const Leaves& leaves,
                    const float* rest_of_leaf, float units_in_one);
void activate_slots(const Queue& queue, const SlotTable& table, ActivationKind kind, const Tensor& x,
                    const Tensor& bias, const Tensor& y);

struct SlotGradTensors {
  Tensor x, bias, dy, dx, y, d_weights;
};

void activate_slots_grad(const Queue& queue, const SlotTable& table, ActivationKind kind, float units_in_one,
                         const SlotGradTensors& tensors);
void combine(const Queue& queue, const SlotTable& table, const Combine& op, const Tensor& x,
             const Tensor& bias, const Tensor& y);
void sum_slots(const Queue& queue, const SlotTable& table, const SumSlots& op, const Tensor& x,
               const Tensor& total);
void bias_dots(const Queue& queue, const SlotTable& table, float bias_share, float units_in_one,
               const Tensor& dy, const Tensor& bias, const Tensor& d_weights);

// For up to that many rows, with a block a row.
inline int64_t blocks_for_rows(const Queue& queue, int64_t rows) {
  return std::min(rows, int64_t{16} * queue.sm_count);
}

// The experts' biases, or their gradients, with a row an expert. It may be null.
inline Tensor by_expert(const Tensor& bias, int64_t cols) {
  return Tensor::dense(bias.data, bias.dtype, bias.size() / cols, cols);
}

}  // namespace kerf::cuda
