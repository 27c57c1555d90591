#pragma once

#include <optional>
#include <string_view>

#include "model/graph/ops/residual.h"
#include "model/graph/value.h"

namespace kerf {

struct NormKind {
  ValueId gain = kNoValue;  // float32: one for each column of a group or of the row, one for all, or none
  ValueId bias = kNoValue;  // float32: one for each column of a group if the gain is no longer, or none
  float eps = 0;
  bool centred = false;
  int64_t groups = 1;  // equal parts of a row that are each normed alone, as heads are
};

// For rows that span the tensor ranks, with one group and no centring.
struct SplitRows {
  int64_t width = 0;  // of a whole row
  Range counted;      // the columns that no earlier rank has a copy of
  // For exact sums: the size of a head, and where the rank's columns start in a whole row.
  int64_t leaf = 0;
  int64_t first = 0;
};

// y = u gain + bias for each group, with u = (s - mean) / sqrt(mean((s - mean)^2) + eps). The mean of s
// counts as zero unless the kind is centred.
struct Norm {
  static constexpr std::string_view kName = "norm";
  std::optional<Terms> terms;  // if there are any, s is first made their sum, in the same pass
  ValueId s, y;                // [tokens, width]
  ValueId stats;               // [tokens, 2 groups]: for each group, 1 / that square root, then the mean
  NormKind kind;
  ValueId squares = kNoValue;  // [tokens, 1], for split rows: the sum of s^2 over the whole row
  SplitRows split;

  Operands operands() const;
};

// With g = dy gain: ds = (g - u mean(g u) - mean(g) if centred) / that square root, plus d_residual if given.
// It also adds to d_gain and d_bias, where those are given.
struct NormGrad {
  static constexpr std::string_view kName = "norm_grad";
  ValueId s, stats, dy, d_residual;
  ValueId ds, d_gain, d_bias;
  NormKind kind;
  // [tokens, 1], for split rows: the sum of g s over all ranks. The term u mean(g u) then goes to the counted
  // columns alone, since the copies of a column each hold a term of its gradient.
  ValueId overlap = kNoValue;
  SplitRows split;

  Operands operands() const {
    return {{s},
            {stats},
            {dy},
            {d_residual},
            {kind.gain},
            {overlap},
            {ds, Access::write, dy},
            {d_gain, Access::update},
            {d_bias, Access::update}};
  }
};

// dots = the sum of a b gain over some columns of each row.
struct RowDots {
  static constexpr std::string_view kName = "row_dots";
  ValueId a, b, gain;  // [tokens, width] twice; [width, 1] or kNoValue
  ValueId dots;        // [tokens, 1], float32
  Range columns;

  Operands operands() const { return {{a}, {b}, {gain}, {dots, Access::write}}; }
};

struct Normed {
  ValueId sum;
  ValueId normed;
};
// Adds up the terms and norms their sum, in one pass.
Normed add_and_norm(Graph& graph, const Terms& terms, const NormKind& kind);
ValueId norm(Graph& graph, ValueId x, const NormKind& kind);

// An RMS norm over split columns, with a small all-reduce each way.
ValueId norm_across_ranks(Graph& graph, ValueId x, ValueId gain, float eps, const SplitRows& split);

}  // namespace kerf
