#pragma once

#include "worker/backend/device.h"
#include "worker/kernels/cuda/experts/kernels.h"

// From the ops of routers and experts to their kernels.
namespace kerf::cuda {

inline RouterTensors router_tensors(const RouteTokens& op, const Frame& f) {
  return {f[op.logits], f[op.bias], f[op.choice_bias], f[op.sequence_weights], f[op.scores], f[op.routes]};
}

inline void issue_on(const Queue& queue, const RouteTokens& op, const Frame& f) {
  route_tokens(queue, op.kind, router_tensors(op, f));
}

inline void issue_on(const Queue& queue, const CountChoices& op, const Frame& f) {
  count_choices(queue, f[op.routes], op.seq_len, f[op.counts]);
}

inline void issue_on(const Queue& queue, const RouteTokensGrad& op, const Frame& f) {
  route_tokens_grad(queue, op.forward, router_tensors(op.forward, f), f[op.counts], f[op.d_weights],
                    f[op.d_logits]);
}

inline void issue_on(const Queue& queue, const SortChoices& op, const Frame& f) {
  sort_choices(queue, SlotTable::of(op.slots, f), f[op.slots.routes].rows);
}

inline void issue_on(const Queue& queue, const Dispatch& op, const Frame& f) {
  dispatch(queue, SlotTable::of(op.slots, f), f[op.x], f[op.y]);
}

inline void issue_on(const Queue& queue, const GroupedMatmul& op, const Frame& f) {
  grouped_matmul(queue, SlotTable::of(op.slots, f), {op.writes, f[op.x], f[op.weight], f[op.y]}, op.leaves,
                 f[op.token_leaves.rest].row(0), f.units_in_one(op.grid()));
}

inline void issue_on(const Queue& queue, const ActivateSlots& op, const Frame& f) {
  activate_slots(queue, SlotTable::of(op.slots, f), op.kind, f[op.x], f[op.bias], f[op.y]);
}

inline void issue_on(const Queue& queue, const ActivateSlotsGrad& op, const Frame& f) {
  const ActivateSlots& forward = op.forward;
  activate_slots_grad(queue, SlotTable::of(forward.slots, f), forward.kind, f.units_in_one(Grid::gradients),
                      {f[forward.x], f[forward.bias], f[op.dy], f[op.dx], f[forward.y], f[op.d_weights]});
}

inline void issue_on(const Queue& queue, const Combine& op, const Frame& f) {
  combine(queue, SlotTable::of(op.slots, f), op, f[op.x], f[op.bias], f[op.y]);
}

inline void issue_on(const Queue& queue, const SumSlots& op, const Frame& f) {
  sum_slots(queue, SlotTable::of(op.slots, f), op, f[op.x], f[op.total]);
}

inline void issue_on(const Queue& queue, const BiasDots& op, const Frame& f) {
  bias_dots(queue, SlotTable::of(op.slots, f), op.bias_share, f.units_in_one(Grid::gradients), f[op.dy],
            f[op.bias], f[op.d_weights]);
}

template <class Op>
concept ExpertOp =
    requires(const Queue& queue, const Op& op, const Frame& frame) { issue_on(queue, op, frame); };

}  // namespace kerf::cuda
