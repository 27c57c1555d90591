#include <omp.h>
#include <oneapi/dnnl/dnnl.h>
#include <unistd.h>

#include "core/error.h"
#include "core/stopwatch.h"
#include "worker/kernels/cpu/kernels.h"
#include "worker/kernels/cpu/matmul/bfloat16_matmuls.h"

namespace kerf::cpu {
namespace {

// With fewer rows, as in generating, packing a weight would take longer than the matmul.
constexpr int64_t kLeastRowsToPack = 8;

// Inside a parallel region oneDNN keeps to the calling thread, so the bits do not depend on how many there
// are.
void multiply_few_rows(const Matmul& matmul) {
  constexpr int64_t kBandCols = 128;
  const char a_form = matmul.a_form == Form::plain ? 'N' : 'T';
  int failures = 0;
#pragma omp parallel for reduction(+ : failures)
  for (int64_t band = 0; band < ceil_div(matmul.c.cols, kBandCols); ++band) {
    const Range cols = block(matmul.c.cols, kBandCols, band);
    const Tensor c = matmul.c.col_slice(cols);
    if (dnnl_sgemm(a_form, 'T', c.rows, c.cols, matmul.depth(), 1, matmul.a.row(0), matmul.a.stride,
                   matmul.b.row(cols.begin), matmul.b.stride, matmul.accumulates ? 1 : 0, c.row(0),
                   c.stride) != dnnl_success)
      ++failures;
  }
  ensure(failures == 0, "oneDNN failed on a {} x {} x {} matmul", matmul.c.rows, matmul.c.cols,
         matmul.depth());
}

void multiply_and_time(const Matmul& matmul, const Call& call) {
  static const int64_t reported = ::sysconf(_SC_LEVEL2_CACHE_SIZE);  // 0 where the system does not know
  const std::array<int64_t, 7> shape{matmul.c.rows,
                                     matmul.c.cols,
                                     matmul.depth(),
                                     static_cast<int64_t>(matmul.a_form),
                                     static_cast<int64_t>(matmul.b_form),
                                     omp_get_max_threads(),
                                     register_tiles()};
  BlockingSearch& search = call.searches
                               .try_emplace(shape, register_tiles(), reported > 0 ? reported : 1 << 20,
                                            matmul.a_form == Form::transposed)
                               .first->second;
  const Stopwatch stopwatch;
  multiply(matmul, search.next(), call.workspace);
  search.record(stopwatch.seconds());
}

}  // namespace

void run(const Matmul& matmul, const Call& call) {
  if (matmul.a.dtype == DType::bfloat16) return call.in_bfloat16.multiply(matmul);
  if (matmul.b_form == Form::transposed && matmul.c.rows < kLeastRowsToPack) return multiply_few_rows(matmul);
  multiply_and_time(matmul, call);
}

void run(const Linear& op, const Call& call) {
  run(Matmul{Form::plain, call[op.x], Form::transposed, call[op.weight], call[op.y], op.accumulates}, call);
}

void run(const LinearInputGrad& op, const Call& call) {
  run(Matmul{Form::plain, call[op.dy], Form::plain, call[op.weight], call[op.dx]}, call);
}

void run(const LinearWeightGrad& op, const Call& call) {
  run(Matmul{Form::transposed, call[op.dy], Form::plain, call[op.x], call[op.d_weight], true}, call);
}

}  // namespace kerf::cpu
