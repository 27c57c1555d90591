#include "worker/kernels/cpu/kernels.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/kernels/cpu/residual.cpp"
#include <hwy/foreach_target.h>
#include "worker/kernels/cpu/residual-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace kerf::cpu::HWY_NAMESPACE {

void add_terms(const Add& op, const Call& call) {
  const Tensor sum = call[op.sum];
  const RowAdder adder(op.terms, call, sum);
#pragma omp parallel for if (sum.rows > 1)
  for (int64_t token = 0; token < sum.rows; ++token) adder.add(token);
}

// Rows are summed in short runs, which keeps small terms from being lost.
void sum_rows(const SumRows& op, const Call& call) {
  const Tensor x = call[op.x];
  const Tensor sums = Tensor::dense(call.workspace, DType::float32, ceil_div(x.rows, kSummedTokens), x.cols);
#pragma omp parallel
  {
#pragma omp for
    for (int64_t run = 0; run < sums.rows; ++run) {
      const Tensor terms = x.row_slice(block(x.rows, kSummedTokens, run));
      float* sum = sums.row(run);
      std::fill_n(sum, sums.cols, 0.0F);
      for (int64_t row = 0; row < terms.rows; ++row)
        for_each_part(sums.cols, [&](auto part) HWY_ATTR {
          part.store(part.load(sum) + part.load(Row::of(terms, row)), sum);
        });
    }
    add_in_order(sums, call[op.total].row(0));
  }
}

}  // namespace kerf::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kerf::cpu {

HWY_EXPORT(add_terms);
HWY_EXPORT(sum_rows);

void run(const Add& op, const Call& call) {
  HWY_DYNAMIC_DISPATCH(add_terms)(op, call);
}
void run(const SumRows& op, const Call& call) {
  HWY_DYNAMIC_DISPATCH(sum_rows)(op, call);
}

}  // namespace kerf::cpu
#endif
