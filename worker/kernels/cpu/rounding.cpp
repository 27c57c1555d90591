#include "worker/kernels/cpu/kernels.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/kernels/cpu/rounding.cpp"
#include <hwy/foreach_target.h>
#include "worker/kernels/cpu/simd-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace kerf::cpu::HWY_NAMESPACE {

void round_rows(const Tensor& from, const Tensor& to) {
#pragma omp parallel for if (from.rows > 1)
  for (int64_t row = 0; row < from.rows; ++row) copy_row(from.row(row), from.cols, Row::of(to, row));
}

}  // namespace kerf::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kerf::cpu {

HWY_EXPORT(round_rows);

void round_to_bfloat16(const Tensor& from, const Tensor& to) {
  HWY_DYNAMIC_DISPATCH(round_rows)(from, to);
}

}  // namespace kerf::cpu
#endif
