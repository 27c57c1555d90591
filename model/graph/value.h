#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/dtype.h"
#include "core/range.h"
#include "model/parameter.h"

namespace kerf {

class Graph;

// A value's index in its graph.
using ValueId = int32_t;
inline constexpr ValueId kNoValue = -1;

// Who provides a value's memory.
enum class Storage : uint8_t {
  activation,       // the memory plan
  view,             // its parent
  weight,           // the parameter store
  gradient,         // the parameter store; it accumulates over a step
  weight_bucket,    // likewise: some parameters together, for a collective
  gradient_bucket,  // likewise
  constant,         // made once, when the program is loaded
  cache,            // likewise, as zeros; generation keeps its keys and values there
  batch,            // the step's tokens
  loss_total,       // a float64 that accumulates over a step
  expert_loads,     // float32 [layers, experts]: the tokens that each has had in this step
};

// The int32 columns of the batch, which has a row for each token.
struct BatchColumns {
  static constexpr Range kToken{0, 1};
  static constexpr Range kTarget{1, 2};
  static constexpr Range kPosition{2, 3};
  // The begin and end of the keys that it sees, within its sequence.
  static constexpr Range kVisibleKeys{3, 5};
  // Random bits for dropout, from the seed and the token's number among all that the run has trained on.
  static constexpr Range kNoise{5, 6};
  // The bits of a float32: what its loss counts for in the gradient. A token with 0 is no target.
  static constexpr Range kLossWeight{6, 7};
  // For a head that skips non-targets. It takes a micro-batch's tokens with the targets first, and kTarget
  // and kLossWeight are then in that order too. These are the token in each such slot, and each token's slot.
  static constexpr Range kTokenInSlot{7, 8};
  static constexpr Range kSlot{8, 9};
  // The bits of a float32: what its sequence counts for in the balance loss. A token with 0 is padding, and
  // goes to no expert.
  static constexpr Range kSequenceWeight{9, 10};
  static constexpr int64_t kCount = 10;
};

struct Value {
  std::string name;
  Storage storage = Storage::activation;
  DType dtype = DType::float32;
  Placement placement = Placement::same;
  // If per_token, which tokens of a full micro-batch it has rows for; a short one has fewer.
  Range rows;
  int64_t cols = 0;
  bool per_token = true;
  bool per_slot = false;  // its tokens are in the head's order, and end soon after the last target
  // A view's parent, or the index of a parameter or a bucket.
  int32_t source = kNoValue;
  int64_t first_column = 0;    // in a view's parent
  int64_t padding = 0;         // unused elements after each row of an activation
  int64_t unit = 0;            // of the model, in whose forward pass it was added
  bool requires_grad = false;  // it depends on a trained parameter, or on the graph's input

  std::optional<Range> serves;  // if not per_token: the tokens that it is for, unless it is for all or none

  std::optional<Range> tokens() const { return per_token ? rows : serves; }
  bool is_wide() const { return dtype == DType::float64; }  // see leaves.h
  int64_t size() const { return rows.size() * cols; }
  int64_t stride() const { return cols + padding; }
  int64_t bytes() const { return rows.size() * stride() * size_of(dtype); }
};

// An exchange that has started may still be reading what its wait holds.
enum class Access : uint8_t { read, write, update, hold };

struct Operand {
  ValueId id = kNoValue;  // kNoValue for an optional operand that is left out
  Access access = Access::read;
  // An input whose memory this output may take, if nothing reads that later. The kernel must work either way.
  ValueId may_reuse = kNoValue;
};
using Operands = std::vector<Operand>;

// The work of one full micro-batch on one rank.
struct Cost {
  double flops = 0;    // in matmuls
  double bytes = 0;    // read and written
  double traffic = 0;  // bytes of an all-reduce that moves as much

  Cost& operator+=(const Cost& other) {
    flops += other.flops;
    bytes += other.bytes;
    traffic += other.traffic;
    return *this;
  }
};

}  // namespace kerf
