#if defined(KERF_RESIDUAL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KERF_RESIDUAL_INL_H
#undef KERF_RESIDUAL_INL_H
#else
#define KERF_RESIDUAL_INL_H
#endif

#include "worker/kernels/cpu/functions-inl.h"
#include "worker/kernels/cpu/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace kerf::cpu::HWY_NAMESPACE {

// total += each row of `sums` in turn. Every thread of a parallel region calls this, and takes bands of
// columns.
inline void add_in_order(const Tensor& sums, float* total) {
  constexpr int64_t kBand = 16;
#pragma omp for nowait
  for (int64_t band = 0; band < ceil_div(sums.cols, kBand); ++band) {
    const Range columns = block(sums.cols, kBand, band);
    for_each_part(columns.size(), [&](auto part) HWY_ATTR {
      part = moved(part, columns.begin);
      Vec sum = part.load(total);
      for (int64_t row = 0; row < sums.rows; ++row) sum = sum + part.load(sums.row(row));
      part.store(sum, total);
    });
  }
}

// Works out the sum of some Terms, a row at a time. The sum may overwrite the branch.
class RowAdder {
 public:
  RowAdder(const Terms& terms, const Call& call, const Tensor& sum)
      : terms_(terms),
        x_(call[terms.x]),
        branch_(call[terms.branch]),
        noise_(call[terms.noise]),
        sum_(sum),
        bias_(call[terms.bias].row(0)) {}

  HWY_INLINE void add(int64_t token) const {
    const Row x = Row::of(x_, token);  // an absent tensor's rows are null
    const Row branch = Row::of(branch_, token);
    const float* bias = bias_;
    const Row sum = Row::of(sum_, token);
    const Dropout dropout = terms_.dropout;
    const uint32_t key = dropout ? dropout.row_key(*noise_.row<int32_t>(token)) : 0;
    const Vec scale = splat(terms_.scale);
    for_each_part(sum_.cols, [&](auto part) HWY_ATTR {
      Vec added = load_or(part, branch, 0) + load_or(part, bias, 0);
      if (dropout) {
        const auto columns = hn::Iota(Words{}, static_cast<uint32_t>(part.at));
        added =
            added * dropout_factors(dropout, hn::Set(Words{}, key) +
                                                 hn::Mul(columns, hn::Set(Words{}, Dropout::kColumnStep)));
      }
      part.store(hn::MulAdd(added, scale, load_or(part, x, 0)), sum);
    });
  }

 private:
  Terms terms_;
  Tensor x_, branch_, noise_, sum_;
  const float* bias_;
};

}  // namespace kerf::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
