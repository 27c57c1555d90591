#pragma once

#include <algorithm>
#include <cstdint>

#include "core/tensor.h"

namespace kerf {

// A round of model/graph/ops/experts.h's Slots, as the kernels of either back end read it. Rows and experts
// count from the round's first, and the rank's.
struct SlotTable {
  const float* routes;
  int32_t* starts;
  int32_t* choices;
  int32_t* places;
  int64_t per_token;
  Range experts;
  Range round;

  struct Choice {
    int64_t token;
    int64_t index;  // among the token's
    int64_t expert;
    float weight;
  };

  static SlotTable of(const auto& slots, const auto& frame) {
    const auto integers = [&](auto id) { return frame[id].template row<int32_t>(0); };
    return {frame[slots.routes].row(0),
            integers(slots.starts),
            integers(slots.choices),
            integers(slots.places),
            frame[slots.places].cols,
            slots.experts,
            slots.round};
  }

  constexpr int64_t rows_in_use() const { return intersect({0, starts[experts.size()]}, round).size(); }
  constexpr Range rows_of(int64_t expert) const {
    return intersect({starts[expert], starts[expert + 1]}, round).shifted(-round.begin);
  }

  constexpr Choice choice(int64_t token, int64_t index) const {
    const float* route = routes + 2 * per_token * token + index;
    return {token, index, static_cast<int64_t>(*route) - experts.begin, route[per_token]};
  }

  constexpr Choice choice_in(int64_t row) const {
    const auto number = static_cast<uint32_t>(choices[round.begin + row]);
    return choice(number / static_cast<uint32_t>(per_token), number % static_cast<uint32_t>(per_token));
  }

  // Of one expert's rows, the end of those whose tokens are in the same leaf as the first's. See TokenLeaves.
  constexpr int64_t end_of_leaf(Range rows, const float* rest) const {
    const int64_t first_token = choice_in(rows.begin).token;
    const int64_t end_token = first_token + static_cast<int64_t>(rest[first_token]);
    while (!rows.empty()) {
      const int64_t middle = (rows.begin + rows.end) / 2;
      rows = choice_in(middle).token < end_token ? Range{middle + 1, rows.end} : Range{rows.begin, middle};
    }
    return rows.begin;
  }

  constexpr bool is_own(const Choice& chosen) const {
    return Range{0, experts.size()}.contains(chosen.expert);
  }

  // -1 if another rank or round has it.
  constexpr int64_t row_of(const Choice& chosen) const {
    const int64_t slot = is_own(chosen) ? places[chosen.token * per_token + chosen.index] : -1;
    return round.contains(slot) ? slot - round.begin : -1;
  }

  constexpr void place(const Choice& chosen, int32_t slot) const {
    const int64_t number = chosen.token * per_token + chosen.index;
    places[number] = slot;
    choices[slot] = static_cast<int32_t>(number);
  }
};

}  // namespace kerf
