#include <cmath>

#include "model/graph/cpu_workspace.h"
#include "worker/kernels/cpu/kernels.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/kernels/cpu/slots.cpp"
#include <hwy/foreach_target.h>
#include "worker/kernels/cpu/exact-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace kerf::cpu::HWY_NAMESPACE {

// The kernels that move rows between tokens and their experts' slots, and those of the experts' biases.

void dispatch_rows(const Dispatch& op, const Call& call) {
  const SlotTable table = SlotTable::of(op.slots, call);
  const Tensor x = call[op.x];
  const Tensor y = call[op.y];
  const int64_t rows = table.rows_in_use();
#pragma omp parallel for if (rows > 1)
  for (int64_t row = 0; row < rows; ++row)
    copy_row(Row::of(x, table.choice_in(row).token), y.cols, Row::of(y, row));
}

void combine_rows(const Combine& op, const Call& call) {
  const SlotTable table = SlotTable::of(op.slots, call);
  if (op.accumulates && table.rows_in_use() == 0) return;
  const Tensor x = call[op.x];
  const Tensor y = call[op.y];
  const float* biases = call[op.bias].row(0);
#pragma omp parallel if (y.rows > 1)
  {
    struct Term {
      int64_t row;
      const float* bias;
      float weight;
    };
    std::array<Term, kMostExpertsPerToken> terms{};
#pragma omp for
    for (int64_t token = 0; token < y.rows; ++token) {
      size_t count = 0;
      for (int64_t index = 0; index < table.per_token; ++index) {
        const SlotTable::Choice choice = table.choice(token, index);
        if (const int64_t row = table.row_of(choice); row >= 0)
          terms.at(count++) = {row, biases != nullptr ? biases + choice.expert * y.cols : nullptr,
                               op.bias_share * choice.weight};
      }
      if (op.accumulates && count == 0) continue;
      if (y.dtype == DType::float64) {
        auto* sum = y.row<double>(token);
        if (!op.accumulates) std::fill_n(sum, y.cols, 0.0);
        for (const Term& term : std::span(terms).first(count)) {
          const auto* wide = x.row<double>(term.row);
#pragma omp simd
          for (int64_t col = 0; col < y.cols; ++col) sum[col] += wide[col];
          if (term.bias == nullptr) continue;
          for_each_part(y.cols, [&](auto part) HWY_ATTR {
            add_leaves(part, part.load(term.bias) * splat(term.weight),
                       splat(units_in_one(Grid::activations)), sum);
          });
        }
        continue;
      }
      const Row out = Row::of(y, token);
      const Row before = op.accumulates ? out : Row{};
      for_each_part(y.cols, [&](auto part) HWY_ATTR {
        Vec total = load_or(part, before, 0);
        for (const Term& term : std::span(terms).first(count))
          total = total + hn::MulAdd(load_or(part, term.bias, 0), splat(term.weight),
                                     part.load(Row::of(x, term.row)));
        part.store(total, out);
      });
    }
  }
}

// Rows are summed in short runs, which keeps small terms from being lost.
void sum_slots(const SumSlots& op, const Call& call) {
  const SlotTable table = SlotTable::of(op.slots, call);
  const Tensor x = call[op.x];
#pragma omp parallel for schedule(dynamic)
  for (int64_t expert = 0; expert < table.experts.size(); ++expert) {
    const Range rows = table.rows_of(expert);
    const auto factor_of = [&](int64_t row) {
      return op.scale * (op.weighs ? table.choice_in(row).weight : 1);
    };
    if (call[op.total].dtype == DType::float64) {
      double* sum = call[op.total].row<double>(0) + expert * x.cols;
      const Vec scale = splat(call.frame.units_in_one(Grid::parameters));
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        const Vec factor = splat(factor_of(row));
        for_each_part(x.cols, [&](auto part)
                                  HWY_ATTR { add_leaves(part, part.load(x.row(row)) * factor, scale, sum); });
      }
      continue;
    }
    float* total = call[op.total].row(0) + expert * x.cols;
    for (int64_t first = rows.begin; first < rows.end; first += kSummedTokens) {
      const int64_t count = std::min(kSummedTokens, rows.end - first);
      std::array<float, kSummedTokens> factors{};
      for (int64_t i = 0; i < count; ++i) factors[i] = factor_of(first + i);
      for_each_part(x.cols, [&](auto part) HWY_ATTR {
        Vec sum = splat(0);
        for (int64_t i = 0; i < count; ++i)
          sum = hn::MulAdd(part.load(Row::of(x, first + i)), splat(factors[i]), sum);
        part.store(part.load(total) + sum, total);
      });
    }
  }
}

void dot_biases(const BiasDots& op, const Call& call) {
  const SlotTable table = SlotTable::of(op.slots, call);
  const Tensor dy = call[op.dy];
  const int64_t rows = table.rows_in_use();
#pragma omp parallel for
  for (int64_t row = 0; row < rows; ++row) {
    const SlotTable::Choice choice = table.choice_in(row);
    const float* bias = call[op.bias].row(0) + choice.expert * dy.cols;
    Vec dot = splat(0);
    for_each_part(dy.cols, [&](auto part) HWY_ATTR {
      dot = hn::MulAdd(part.load(Row::of(dy, row)), part.load(bias), dot);
    });
    const Tensor d_weights = call[op.d_weights];
    const float term = op.bias_share * sum_of(dot);
    if (d_weights.dtype == DType::float64) {
      d_weights.row<double>(choice.token)[choice.index] +=
          std::rint(term * call.frame.units_in_one(Grid::gradients));
    } else {
      d_weights.row(choice.token)[choice.index] += term;
    }
  }
}

}  // namespace kerf::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kerf::cpu {

HWY_EXPORT(dispatch_rows);
HWY_EXPORT(combine_rows);
HWY_EXPORT(sum_slots);
HWY_EXPORT(dot_biases);

void run(const Dispatch& op, const Call& call) {
  HWY_DYNAMIC_DISPATCH(dispatch_rows)(op, call);
}

void run(const Combine& op, const Call& call) {
  HWY_DYNAMIC_DISPATCH(combine_rows)(op, call);
}

void run(const SumSlots& op, const Call& call) {
  HWY_DYNAMIC_DISPATCH(sum_slots)(op, call);
}

void run(const BiasDots& op, const Call& call) {
  HWY_DYNAMIC_DISPATCH(dot_biases)(op, call);
}

}  // namespace kerf::cpu
#endif
