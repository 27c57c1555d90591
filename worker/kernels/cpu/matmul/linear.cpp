#include <omp.h>
#include <oneapi/dnnl/dnnl.h>
#include <unistd.h>

#include <cstring>

#include "core/error.h"
#include "core/stopwatch.h"
#include "model/graph/cpu_workspace.h"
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

bool has_few_rows(const Matmul& matmul, const Call& call) {
  return !call.frame.is_exact() && matmul.b_form == Form::transposed && matmul.c.rows < kLeastRowsToPack;
}

// For matmuls like this one. A grouped one's number of slots varies, and is given as 0.
BlockingSearch& search_for(const Matmul& like, const Call& call) {
  static const int64_t reported = ::sysconf(_SC_LEVEL2_CACHE_SIZE);  // 0 where the system does not know
  const std::array<int64_t, 7> shape{
      like.c.rows,
      like.c.cols,
      like.depth(),
      static_cast<int64_t>(like.a_form) + 2 * static_cast<int64_t>(like.c.dtype),
      static_cast<int64_t>(like.b_form),
      omp_get_max_threads(),
      register_tiles()};
  return call.searches
      .try_emplace(shape, register_tiles(), reported > 0 ? reported : 1 << 20,
                   like.a_form == Form::transposed)
      .first->second;
}

// One expert's part of a grouped matmul.
struct ExpertPass {
  GroupedMatmul::Writes writes;
  Tensor x, weight, y;

  ExpertPass with_rows(Range rows) const { return {writes, x.row_slice(rows), weight, y.row_slice(rows)}; }

  Matmul matmul() const {
    if (writes == GroupedMatmul::Writes::y) return {Form::plain, x, Form::transposed, weight, y};
    if (writes == GroupedMatmul::Writes::x) return {Form::plain, y, Form::plain, weight, x};
    return {Form::transposed, y, Form::plain, x, weight, true};
  }
};

Leaves leaves_of_slots(const SlotTable& table, int64_t expert, const float* rest_of_leaf) {
  const Range all = table.rows_of(expert);
  Leaves ends;
  for (Range rest = all; !rest.empty(); ends.push_back(rest.begin - all.begin))
    rest.begin = table.end_of_leaf(rest, rest_of_leaf);
  return ends;
}

// oneDNN compiles a kernel for each shape, so an expert's last rows are copied, and padded with zeros.
void multiply_in_few_shapes(const ExpertPass& whole, const Call& call) {
  constexpr int64_t kRowsApart = 32;
  for (int64_t index = 0; index < ceil_div(whole.x.rows, kMostExpertRows); ++index) {
    const ExpertPass pass = whole.with_rows(block(whole.x.rows, kMostExpertRows, index));
    if (pass.x.rows % kRowsApart == 0) {
      call.in_bfloat16.multiply(pass.matmul());
      continue;
    }
    const int64_t rows = round_up(pass.x.rows, kRowsApart);
    const Tensor x = Tensor::dense(call.workspace, pass.x.dtype, rows, pass.x.cols);
    const Tensor y = Tensor::dense(x.data + x.bytes(), pass.y.dtype, rows, pass.y.cols);
    const auto pad = [](const Tensor& from, const Tensor& to) {
      std::memcpy(to.data, from.data, from.bytes());
      std::memset(to.data + from.bytes(), 0, to.bytes() - from.bytes());
    };
    if (pass.writes != GroupedMatmul::Writes::x) pad(pass.x, x);
    if (pass.writes != GroupedMatmul::Writes::y) pad(pass.y, y);
    call.in_bfloat16.multiply(ExpertPass{pass.writes, x, pass.weight, y}.matmul());
    if (pass.writes == GroupedMatmul::Writes::x) std::memcpy(pass.x.data, x.data, pass.x.bytes());
    if (pass.writes == GroupedMatmul::Writes::y) std::memcpy(pass.y.data, y.data, pass.y.bytes());
  }
}

}  // namespace

void run(const Matmul& matmul, const Call& call) {
  if (matmul.a.dtype == DType::bfloat16) return call.in_bfloat16.multiply(matmul);
  if (has_few_rows(matmul, call)) return multiply_few_rows(matmul);
  BlockingSearch& search = search_for(matmul, call);
  const Stopwatch stopwatch;
  multiply(matmul, search.next(), call.workspace);
  search.record(stopwatch.seconds());
}

void run(const GroupedMatmul& op, const Call& call) {
  const SlotTable table = SlotTable::of(op.slots, call);
  if (table.rows_in_use() == 0) return;
  const auto pass_of = [&](int64_t expert) {
    const Tensor weight = call[op.weight].row_slice(Range{expert, expert + 1}.scaled(call[op.y].cols));
    return ExpertPass{op.writes, call[op.x], weight, call[op.y]}.with_rows(table.rows_of(expert));
  };
  BlockingSearch& search = search_for(pass_of(0).with_rows({}).matmul(), call);
  const Stopwatch stopwatch;
  for (int64_t expert = 0; expert < table.experts.size(); ++expert) {
    const ExpertPass pass = pass_of(expert);
    if (pass.x.rows == 0) continue;
    if (pass.x.dtype == DType::bfloat16) {
      multiply_in_few_shapes(pass, call);
    } else if (has_few_rows(pass.matmul(), call)) {
      multiply_few_rows(pass.matmul());
    } else {
      Matmul matmul = pass.matmul();
      const float* rest_of_leaf = call[op.token_leaves.rest].row(0);
      const Leaves leaves =
          rest_of_leaf != nullptr ? leaves_of_slots(table, expert, rest_of_leaf) : op.leaves;
      matmul.leaves = leaves;
      matmul.units_in_one = call.frame.units_in_one(op.grid());
      multiply(matmul, search.next(), call.workspace);
    }
  }
  search.record(stopwatch.seconds() / static_cast<double>(table.rows_in_use()));
}

void run(const Linear& op, const Call& call) {
  run(Matmul{Form::plain, call[op.x], Form::transposed, call[op.weight], call[op.y], op.accumulates,
             op.leaves, call.frame.units_in_one(Linear::kGrid)},
      call);
}

void run(const LinearInputGrad& op, const Call& call) {
  run(Matmul{Form::plain, call[op.dy], Form::plain, call[op.weight], call[op.dx], false, op.leaves,
             call.frame.units_in_one(LinearInputGrad::kGrid)},
      call);
}

void run(const LinearWeightGrad& op, const Call& call) {
  run(Matmul{Form::transposed, call[op.dy], Form::plain, call[op.x], call[op.d_weight], true, op.leaves,
             call.frame.units_in_one(LinearWeightGrad::kGrid)},
      call);
}

}  // namespace kerf::cpu
