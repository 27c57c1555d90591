#include "tests/support/reference_memory.h"

namespace kerf::test {
namespace {

struct Slot {
  int64_t row;  // in its round
  int64_t token, index;
  int64_t expert;  // among the rank's
  double weight;
};

// From the routes alone, so that no kernel's table of slots is taken on trust.
std::vector<Slot> slots_in(ReferenceMemory& at, const Slots& slots) {
  const Matrix routes = at(slots.routes);
  const int64_t per_token = routes.cols / 2;
  std::vector<Slot> found;
  int64_t slot = 0;
  for (int64_t expert = 0; expert < slots.experts.size(); ++expert) {
    routes.each([&](int64_t t, int64_t i) {
      if (i >= per_token || routes.whole(t, i) != slots.experts.begin + expert) return;
      if (slots.round.contains(slot))
        found.push_back({slot - slots.round.begin, t, i, expert, routes(t, per_token + i)});
      ++slot;
    });
  }
  return found;
}

template <class Body>
void each_in_slots(ReferenceMemory& at, const Slots& slots, int64_t cols, const Body& body) {
  for (const Slot& slot : slots_in(at, slots)) {
    for (int64_t col = 0; col < cols; ++col) body(slot, col);
  }
}

Activated activated_in(ReferenceMemory& at, const ActivateSlots& op, const Slot& slot, int64_t col) {
  const Matrix x = at(op.x), bias = at(op.bias);
  return activated(op.kind, x, slot.row, bias ? bias.data + slot.expert * x.cols : nullptr, col);
}

}  // namespace

void apply_experts(ReferenceMemory& /*at*/, const SortChoices& /*op*/) {}

void apply_experts(ReferenceMemory& at, const Dispatch& op) {
  const Matrix x = at(op.x), y = at(op.y);
  each_in_slots(at, op.slots, y.cols,
                [&](const Slot& slot, int64_t i) { y(slot.row, i) = x(slot.token, i); });
}

void apply_experts(ReferenceMemory& at, const GroupedMatmul& op) {
  const Matrix x = at(op.x), weights = at(op.weight), y = at(op.y);
  each_in_slots(at, op.slots, y.cols, [&](const Slot& slot, int64_t o) {
    double* weight = &weights(slot.expert * y.cols + o);
    for (int64_t i = 0; i < x.cols; ++i) {
      if (op.writes == GroupedMatmul::Writes::y) y(slot.row, o) += x(slot.row, i) * weight[i];
      if (op.writes == GroupedMatmul::Writes::x) x(slot.row, i) += y(slot.row, o) * weight[i];
      if (op.writes == GroupedMatmul::Writes::weight) weight[i] += y(slot.row, o) * x(slot.row, i);
    }
  });
}

void apply_experts(ReferenceMemory& at, const ActivateSlots& op) {
  const Matrix y = at(op.y);
  each_in_slots(at, op.slots, y.cols, [&](const Slot& slot, int64_t i) {
    y(slot.row, i) = slot.weight * activated_in(at, op, slot, i).value;
  });
}

void apply_experts(ReferenceMemory& at, const ActivateSlotsGrad& op) {
  apply_experts(at, op.forward);
  const Matrix dy = at(op.dy), dx = at(op.dx), d_weights = at(op.d_weights);
  each_in_slots(at, op.forward.slots, dy.cols, [&](const Slot& slot, int64_t i) {
    const Activated point = activated_in(at, op.forward, slot, i);
    d_weights(slot.token, slot.index) += dy(slot.row, i) * point.value;
    dx(slot.row, i) = slot.weight * dy(slot.row, i) * point.by_input;
    if (op.forward.kind.gated) dx(slot.row, dy.cols + i) = slot.weight * dy(slot.row, i) * point.by_gated;
  });
}

void apply_experts(ReferenceMemory& at, const Combine& op) {
  const Matrix x = at(op.x), bias = at(op.bias), y = at(op.y);
  each_in_slots(at, op.slots, y.cols, [&](const Slot& slot, int64_t i) {
    y(slot.token, i) +=
        x(slot.row, i) + slot.weight * op.bias_share * bias.element(slot.expert * y.cols + i, 0);
  });
}

void apply_experts(ReferenceMemory& at, const SumSlots& op) {
  const Matrix x = at(op.x), total = at(op.total);
  each_in_slots(at, op.slots, x.cols, [&](const Slot& slot, int64_t i) {
    total.data[slot.expert * x.cols + i] += op.scale * (op.weighs ? slot.weight : 1) * x(slot.row, i);
  });
}

void apply_experts(ReferenceMemory& at, const BiasDots& op) {
  const Matrix dy = at(op.dy), bias = at(op.bias), d_weights = at(op.d_weights);
  each_in_slots(at, op.slots, dy.cols, [&](const Slot& slot, int64_t i) {
    d_weights(slot.token, slot.index) +=
        op.bias_share * dy(slot.row, i) * bias.data[slot.expert * dy.cols + i];
  });
}

}  // namespace kerf::test
