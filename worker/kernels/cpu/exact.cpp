#include <omp.h>

#include "worker/kernels/cpu/kernels.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/kernels/cpu/exact.cpp"
#include <hwy/foreach_target.h>
#include "worker/kernels/cpu/exact-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace kerf::cpu::HWY_NAMESPACE {

// The most columns that a thread takes at a time.
constexpr int64_t kBandCols = 2048;

void add_exactly(const AddExactly& op, const Call& call) {
  const Tensor sum = call[op.sum];
  const std::array addends{call[op.x], call[op.term]};
  const bool is_in_place = addends[0].data == sum.data || addends[1].data == sum.data;
  const float scale = call.frame.units_in_one(op.grid);
#pragma omp parallel for if (sum.rows > 1)
  for (int64_t row = 0; row < sum.rows; ++row) {
    auto* out = sum.row<double>(row);
    if (!is_in_place) std::fill_n(out, sum.cols, 0.0);
    for (const Tensor& terms : addends) {
      if (!terms || terms.data == sum.data) continue;
      if (terms.dtype == DType::float32) {
        for_each_part(sum.cols, [&](auto part) HWY_ATTR {
          add_leaves(part, part.load(terms.row(row)), splat(scale), out);
        });
        continue;
      }
      const auto* wide = terms.row<double>(row);
#pragma omp simd
      for (int64_t col = 0; col < sum.cols; ++col) out[col] += wide[col];
    }
  }
}

// Runs of the total's rows belong to one thread each.
void add_by_ids(const SumExactly& op, const Call& call) {
  constexpr int64_t kRowsInARun = 8;
  const Tensor x = call[op.x];
  const Tensor ids = call[op.ids];
  const Tensor total = call[op.total];
  const float scale = call.frame.units_in_one(op.grid);
#pragma omp parallel
  for (int64_t token = 0; token < x.rows; ++token) {
    const int64_t row = *ids.row<int32_t>(token) - op.first_id;
    if (!Range{0, total.rows}.contains(row) ||
        row / kRowsInARun % omp_get_num_threads() != omp_get_thread_num())
      continue;
    auto* sum = total.row<double>(row);
    for_each_part(x.cols,
                  [&](auto part) HWY_ATTR { add_leaves(part, part.load(x.row(token)), splat(scale), sum); });
  }
}

// Each thread sums some tokens, a band of one of the norm's groups at a time.
void add_all_rows(const SumExactly& op, const Call& call) {
  const Tensor x = call[op.x];
  const Tensor s = call[op.s];
  const Tensor stats = call[op.stats];
  const Tensor total = call[op.total];
  const int64_t groups = stats ? stats.cols / 2 : 1;
  const int64_t width = x.cols / groups;
  const int64_t bands = ceil_div(width, kBandCols);
  const float scale = call.frame.units_in_one(op.grid);
#pragma omp parallel
  for (int64_t item = 0; item < groups * bands; ++item) {
    const int64_t group = item / bands;
    const Range cols = block(width, kBandCols, item % bands).shifted(group * width);
    const Range tokens = share(x.rows, omp_get_num_threads(), omp_get_thread_num());
    std::array<double, kBandCols> sums;
    std::fill_n(sums.begin(), cols.size(), 0.0);
    for (int64_t token = tokens.begin; token < tokens.end; ++token) {
      for_each_part(cols.size(), [&](auto part) HWY_ATTR {
        Vec leaves = part.load(x.row(token) + cols.begin);
        if (s) {
          const float* facts = stats.row(token) + 2 * group;
          leaves = leaves * ((part.load(s.row(token) + cols.begin) - splat(facts[1])) * splat(facts[0]));
        }
        add_leaves(part, leaves, splat(scale), sums.data());
      });
    }
#pragma omp critical
    for (int64_t col = 0, at = cols.begin % total.size(); col < cols.size(); ++col) {
      total.row<double>(0)[at] += sums[col];
      at = at + 1 == total.size() ? 0 : at + 1;
    }
  }
}

void round_sum(const RoundSum& op, const Call& call) {
  const Tensor sum = call[op.sum];
  const Tensor y = call[op.y];
  const double unit = 1 / double{call.frame.units_in_one(op.grid)};
  const int64_t bands = ceil_div(y.cols, kBandCols);
#pragma omp parallel for
  for (int64_t item = 0; item < y.rows * bands; ++item) {
    const auto* in = sum.row<double>(item / bands);
    float* out = y.row(item / bands);
    auto [col, end] = block(y.cols, kBandCols, item % bands);
    for (; col + kWideLanes <= end; col += kWideLanes) {
      const Doubles doubles;
      const auto units = hn::LoadU(doubles, in + col);
      const auto checked = hn::IfThenElse(hn::Abs(units) < hn::Set(doubles, kMostUnits),
                                          units * hn::Set(doubles, unit), hn::NaN(doubles));
      hn::StoreU(hn::DemoteTo(FewerFloats{}, checked), FewerFloats{}, out + col);
    }
    for (; col < end; ++col) out[col] = number_from_units(in[col], unit);
  }
}

void add_up_limbs(const Tensor& x, const SquareLimbs& limbs, double* totals) {
  const int64_t bands = ceil_div(x.size(), kBandCols);
#pragma omp parallel for reduction(+ : totals[ : SquareLimbs::kCount]) if (bands >= 8)
  for (int64_t band = 0; band < bands; ++band) {
    const Doubles doubles;
    std::array<hn::Vec<Doubles>, SquareLimbs::kCount> sums;
    sums.fill(hn::Zero(doubles));
    const auto add = [&](const float* some) HWY_ATTR {
      const auto wide = hn::PromoteTo(doubles, hn::LoadU(FewerFloats{}, some));
      auto rest = wide * wide;
#pragma GCC unroll 4
      for (int limb = 0; limb < SquareLimbs::kCount; ++limb) {
        const auto rounder = hn::Set(doubles, limbs.rounders[limb]);
        const auto part = (rest + rounder) - rounder;
        sums[limb] = sums[limb] + part;
        rest = rest - part;
      }
    };
    auto [at, end] = block(x.size(), kBandCols, band);
    for (; at + kWideLanes <= end; at += kWideLanes) add(x.row(0) + at);
    std::array<float, kWideLanes> last{};
    std::copy_n(x.row(0) + at, std::min(kWideLanes, end - at), last.begin());
    add(last.data());
    for (int limb = 0; limb < SquareLimbs::kCount; ++limb)
      totals[limb] += hn::GetLane(hn::SumOfLanes(doubles, sums[limb]));
  }
}

}  // namespace kerf::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kerf::cpu {

HWY_EXPORT(add_exactly);
HWY_EXPORT(add_by_ids);
HWY_EXPORT(add_all_rows);
HWY_EXPORT(round_sum);
HWY_EXPORT(add_up_limbs);

void run(const AddExactly& op, const Call& call) {
  HWY_DYNAMIC_DISPATCH(add_exactly)(op, call);
}

void run(const SumExactly& op, const Call& call) {
  op.ids == kNoValue ? HWY_DYNAMIC_DISPATCH(add_all_rows)(op, call)
                     : HWY_DYNAMIC_DISPATCH(add_by_ids)(op, call);
}

void run(const RoundSum& op, const Call& call) {
  HWY_DYNAMIC_DISPATCH(round_sum)(op, call);
}

void add_squares_exactly(const Tensor& x, const SquareLimbs& limbs, const Tensor& totals) {
  HWY_DYNAMIC_DISPATCH(add_up_limbs)(x, limbs, totals.row<double>(0));
}

}  // namespace kerf::cpu
#endif
