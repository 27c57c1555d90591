#include <omp.h>

#include "worker/kernels/cpu/kernels.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/kernels/cpu/embed.cpp"
#include <hwy/foreach_target.h>
#include "worker/kernels/cpu/simd-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace kerf::cpu::HWY_NAMESPACE {

void look_up(const Embed& op, const Call& call) {
  const Tensor ids = call[op.ids];
  const Tensor table = call[op.table];
  const Tensor y = call[op.y];
#pragma omp parallel for
  for (int64_t token = 0; token < y.rows; ++token) {
    const int64_t row = *ids.row<int32_t>(token) - op.first_id;
    const Row in = Range{0, table.rows}.contains(row) ? Row::of(table, row) : Row{};
    const Row out = Row::of(y, token);
    for_each_part(y.cols, [&](auto part) HWY_ATTR { part.store(load_or(part, in, 0), out); });
  }
}

// Each table row belongs to one thread, which adds to it in the order of the tokens.
void add_to_table(const EmbedGrad& op, const Call& call) {
  const Tensor ids = call[op.ids];
  const Tensor dy = call[op.dy];
  const Tensor d_table = call[op.d_table];
#pragma omp parallel
  for (int64_t token = 0; token < dy.rows; ++token) {
    const int64_t row = *ids.row<int32_t>(token) - op.first_id;
    if (!Range{0, d_table.rows}.contains(row) || row % omp_get_num_threads() != omp_get_thread_num())
      continue;
    float* total = d_table.row(row);
    const Row term = Row::of(dy, token);
    for_each_part(dy.cols,
                  [&](auto part) HWY_ATTR { part.store(part.load(total) + part.load(term), total); });
  }
}

}  // namespace kerf::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kerf::cpu {

HWY_EXPORT(look_up);
HWY_EXPORT(add_to_table);

void run(const Embed& op, const Call& call) {
  HWY_DYNAMIC_DISPATCH(look_up)(op, call);
}

void run(const EmbedGrad& op, const Call& call) {
  HWY_DYNAMIC_DISPATCH(add_to_table)(op, call);
}

}  // namespace kerf::cpu
#endif
