#include <cmath>
#include <numeric>

#include "worker/kernels/cpu/kernels.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/kernels/cpu/norm.cpp"
#include <hwy/foreach_target.h>
#include "worker/kernels/cpu/residual-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace kerf::cpu::HWY_NAMESPACE {

// Of one group: a gain for each column, one for all, or none.
class Gains {
 public:
  Gains(const Tensor& gain, int64_t group, int64_t width)
      : each_(gain.size() > 1 ? gain.row(0) + first_of(gain, group, width) : nullptr),
        all_(gain.size() == 1 ? *gain.row(0) : 1) {}

  // Where a group's gains start.
  static int64_t first_of(const Tensor& gain, int64_t group, int64_t width) {
    return gain.size() > width ? group * width : 0;
  }

  template <class Part>
  HWY_INLINE Vec load(Part part) const {
    return load_or(part, each_, all_);
  }

 private:
  const float* each_;
  float all_;
};

template <class Term>
HWY_INLINE float sum_over(int64_t count, const Term& term) {
  Vec sum = splat(0);
  for_each_part(count, [&](auto part) HWY_ATTR { sum = sum + term(part); });
  return sum_of(sum);
}

void norm_forward(const Norm& op, const Call& call) {
  const Tensor s = call[op.s];
  const Tensor y = call[op.y];
  const Tensor stats = call[op.stats];
  const Tensor squares = call[op.squares];
  const RowAdder adder(op.terms.value_or(Terms{}), call, s);
  const Tensor gain = call[op.kind.gain];
  const float* bias = call[op.kind.bias].row(0);
  const int64_t width = s.cols / op.kind.groups;
  const auto count = static_cast<float>(squares ? op.split.width : width);
#pragma omp parallel for if (s.rows > 1)
  for (int64_t token = 0; token < s.rows; ++token) {
    if (op.terms) adder.add(token);
    for (int64_t group = 0; group < op.kind.groups; ++group) {
      const Gains gains(gain, group, width);
      const Row in = Row::of(s, token) + group * width;
      const Row out = Row::of(y, token) + group * width;
      const float mean =
          op.kind.centred ? sum_over(width, [&](auto part) HWY_ATTR { return part.load(in); }) / count : 0;
      const auto centred = [&](auto part) HWY_ATTR { return part.load(in, mean) - splat(mean); };
      const float spread =
          squares ? *squares.row(token)
                  : sum_over(width, [&](auto part) HWY_ATTR { return centred(part) * centred(part); });
      const float scale = 1 / std::sqrt(spread / count + op.kind.eps);
      stats.row(token)[2 * group] = scale;
      stats.row(token)[2 * group + 1] = mean;
      for_each_part(width, [&](auto part) HWY_ATTR {
        part.store(hn::MulAdd(centred(part) * splat(scale), gains.load(part), load_or(part, bias, 0)), out);
      });
    }
  }
}

// One group of one token. `sums` has the block's sums of dy u, and then of dy.
HWY_INLINE void norm_group_backward(const NormGrad& op, const Call& call, int64_t token, int64_t group,
                                    float* sums) {
  const int64_t width = call[op.s].cols / op.kind.groups;
  const auto row = [&](ValueId id) {
    return id == kNoValue ? Row{} : Row::of(call[id], token) + group * width;
  };
  const Row in = row(op.s);
  const Row d_out = row(op.dy);
  const Row earlier = row(op.d_residual);
  const Row d_in = row(op.ds);
  const Gains gains(call[op.kind.gain], group, width);
  sums += Gains::first_of(call[op.kind.gain], group, width);
  const float scale = call[op.stats].row(token)[2 * group];
  const float mean = call[op.stats].row(token)[2 * group + 1];
  const auto u = [&](auto part) HWY_ATTR { return (part.load(in) - splat(mean)) * splat(scale); };
  const bool has_bias = op.d_bias != kNoValue;

  Vec overlaps = splat(0);
  Vec totals = splat(0);
  for_each_part(width, [&](auto part) HWY_ATTR {
    const Vec term = part.load(d_out) * u(part);
    part.store(part.load(sums) + term, sums);
    if (has_bias) part.store(part.load(sums + width) + part.load(d_out), sums + width);
    overlaps = hn::MulAdd(term, gains.load(part), overlaps);
    totals = hn::MulAdd(part.load(d_out), gains.load(part), totals);
  });
  const float shift = op.kind.centred ? sum_of(totals) / static_cast<float>(width) : 0;
  const auto write = [&](Range columns, float overlap) HWY_ATTR {
    for_each_part(columns.size(), [&](auto part) HWY_ATTR {
      part = moved(part, columns.begin);
      const Vec own = hn::NegMulAdd(u(part), splat(overlap),
                                    hn::MulSub(part.load(d_out), gains.load(part), splat(shift)));
      part.store(hn::MulAdd(own, splat(scale), load_or(part, earlier, 0)), d_in);
    });
  };
  if (op.overlap == kNoValue) return write({0, width}, sum_of(overlaps) / static_cast<float>(width));
  const Range counted = op.split.counted;
  write({0, counted.begin}, 0);
  write(counted, *call[op.overlap].row(token) * scale / static_cast<float>(op.split.width));
  write({counted.end, width}, 0);
}

void norm_backward(const NormGrad& op, const Call& call) {
  const int64_t tokens = call[op.s].rows;
  const int64_t width = call[op.s].cols / op.kind.groups;
  const Tensor block_sums = Tensor::dense(call.workspace, DType::float32, ceil_div(tokens, kSummedTokens),
                                          std::max(2 * width, call[op.kind.gain].size()));
  const Tensor d_gain = call[op.d_gain];
  const Tensor d_bias = call[op.d_bias];
#pragma omp parallel
  {
#pragma omp for
    for (int64_t index = 0; index < block_sums.rows; ++index) {
      float* sums = block_sums.row(index);
      std::fill_n(sums, block_sums.cols, 0.0F);
      const Range rows = block(tokens, kSummedTokens, index);
      for (int64_t token = rows.begin; token < rows.end; ++token) {
        for (int64_t group = 0; group < op.kind.groups; ++group)
          norm_group_backward(op, call, token, group, sums);
      }
      if (d_gain.size() == 1) *sums = static_cast<float>(std::accumulate(sums, sums + width, 0.0));
    }
    if (d_gain) add_in_order(block_sums.col_slice({0, d_gain.size()}), d_gain.row(0));
    if (d_bias) add_in_order(block_sums.col_slice({width, 2 * width}), d_bias.row(0));
  }
}

void row_dots(const RowDots& op, const Call& call) {
  const Tensor a = call[op.a].col_slice(op.columns);
  const Tensor b = call[op.b].col_slice(op.columns);
  const Tensor dots = call[op.dots];
  const float* gains = op.gain == kNoValue ? nullptr : call[op.gain].row(0) + op.columns.begin;
#pragma omp parallel for if (a.rows > 1)
  for (int64_t token = 0; token < a.rows; ++token) {
    *dots.row(token) = sum_over(a.cols, [&](auto part) HWY_ATTR {
      return part.load(Row::of(a, token)) * part.load(Row::of(b, token)) * load_or(part, gains, 1);
    });
  }
}

}  // namespace kerf::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kerf::cpu {

HWY_EXPORT(norm_forward);
HWY_EXPORT(norm_backward);
HWY_EXPORT(row_dots);

void run(const Norm& op, const Call& call) {
  HWY_DYNAMIC_DISPATCH(norm_forward)(op, call);
}
void run(const NormGrad& op, const Call& call) {
  HWY_DYNAMIC_DISPATCH(norm_backward)(op, call);
}
void run(const RowDots& op, const Call& call) {
  HWY_DYNAMIC_DISPATCH(row_dots)(op, call);
}

}  // namespace kerf::cpu
#endif
