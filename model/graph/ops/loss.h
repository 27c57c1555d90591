#pragma once

#include <string_view>

#include "model/graph/leaves.h"
#include "model/graph/value.h"

namespace kerf {

// What the other ranks need to know of this rank's logits. From column `first_part` on, a row gets the
// log-sum-exp of each of their parts. The last column gets the target's logit if that is here, and all else
// zero: so one all-reduce gathers it all.
struct LogitStats {
  static constexpr std::string_view kName = "logit_stats";
  ValueId logits, targets, stats;  // [tokens, local vocabulary], [tokens, 1], [tokens, all ranks' parts + 1]
  int64_t first_id;
  int64_t first_part;
  Leaves parts;  // just one, unless the graph is exact
  float cap;     // unless 0, both kernels take each logit x as cap * tanh(x / cap)

  Operands operands() const { return {{logits}, {targets}, {stats, Access::write}}; }
};

// losses = log Z - the target's logit, or 0 for a token of no weight. d_logits, if wanted, is the gradient of
// weight * (loss + z_loss log^2 Z).
struct CrossEntropy {
  static constexpr std::string_view kName = "cross_entropy";
  ValueId logits, targets, stats;
  ValueId weights;           // [tokens, 1], float32
  ValueId losses, d_logits;  // [tokens, 1]; as logits, or kNoValue
  int64_t first_id;
  float z_loss;
  float cap;

  Operands operands() const {
    return {
        {logits}, {targets}, {stats}, {weights}, {losses, Access::write}, {d_logits, Access::write, logits}};
  }
};

// total += the sum of x, in float64.
struct AddUp {
  static constexpr std::string_view kName = "add_up";
  ValueId x, total;  // [tokens, 1], [1, 1]
  double unit = 0;   // unless 0, each element is first rounded to a multiple of this

  Operands operands() const { return {{x}, {total, Access::update}}; }
};

struct LossOptions {
  int64_t first_id = 0;      // of the rank's share of the vocabulary
  int64_t chunk_tokens = 0;  // the same on every rank
  float z_loss = 0;
  float cap = 0;
  ValueId bias = kNoValue;         // added to the logits, before the cap
  bool skips_non_targets = false;  // see BatchColumns::kSlot
};

// The output head and its loss, a chunk of tokens at a time so that only a chunk's logits ever exist. Each
// chunk's gradients are therefore taken at once, in the forward pass, and the backward pass starts from x's.
// Tensor rank 0 adds the tokens' losses to the graph's loss_total.
void output_loss(Graph& graph, ValueId x, ValueId head, const LossOptions& options);

}  // namespace kerf
