#pragma once

#include <span>
#include <vector>

#include "worker/backend/device.h"

namespace kerf {

// Fills the columns of a token's row that say what it is and what it sees. It is at `place` in its sequence,
// and `position` tokens into its document.
void describe_token(std::span<int32_t> row, int64_t id, int32_t place, int32_t position);
void describe_target(std::span<int32_t> row, int64_t id, float loss_weight);
// Of such rows: how many have a loss weight; and a new weight for those.
int64_t count_targets(std::span<const int32_t> rows);
void weigh_targets(std::span<int32_t> rows, float loss_weight);

// For a head that skips non-targets: fills one micro-batch's columns of slots, and reorders its targets and
// weights.
void put_targets_first(std::span<int32_t> rows);

// A replica's samples for one step, on the device, with a row of BatchColumns for each token.
class Batch {
 public:
  Batch(Device& device, int64_t most_tokens);

  int64_t most_tokens() const { return most_tokens_; }

  // Valid until the next load.
  Tensor load_rows(std::span<const int32_t> rows);
  // For generating: consecutive tokens of one sequence, with no targets.
  Tensor load(std::span<const int32_t> ids, int32_t first_position);

 private:
  Device& device_;
  int64_t most_tokens_;
  std::vector<int32_t> generated_rows_;
  DeviceMemory memory_;
};

}  // namespace kerf
