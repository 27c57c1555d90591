#include "model/graph/matmul_padding.h"

#include <utility>

#include "model/graph/forms.h"
#include "model/graph/memory_plan.h"

namespace kerf {
namespace {

using Writes = LinearPass::Writes;

constexpr int64_t kAlignedColumns = 8;

bool is_in_line(const Tensor& matrix) {
  return matrix.cols % kAlignedColumns == 0 && matrix.stride % kAlignedColumns == 0 &&
         reinterpret_cast<uintptr_t>(matrix.data) % 16 == 0;
}

Matmul matmul_of(const LinearPass& pass) {
  if (pass.writes == Writes::y) return {{pass.x}, {pass.weight, true}, pass.y, pass.adds_to_y};
  if (pass.writes == Writes::x) return {{pass.y}, {pass.weight}, pass.x};
  return {{pass.y, true}, {pass.x}, pass.weight, true};
}

LinearPass with_outputs(const LinearPass& pass, Range outputs) {
  return {pass.writes, pass.x, pass.weight.row_slice(outputs), pass.y.col_slice(outputs), pass.adds_to_y};
}

}  // namespace

PaddedPass pad_linear(const LinearPass& pass, std::byte* scratch) {
  const int64_t outputs = pass.y.cols;
  const LinearPass body = with_outputs(pass, {0, outputs - outputs % kAlignedColumns});
  const int64_t in_place =
      is_in_line(body.x) && is_in_line(body.weight) && is_in_line(body.y) ? body.y.cols : 0;
  if (in_place == outputs || pass.x.dtype != DType::bfloat16 || pass.y.rows < kLeastPaddedTokens)
    return {{matmul_of(pass)}};

  PaddedPass padded;
  const auto take = [&](DType dtype, int64_t rows, int64_t cols) {
    const Tensor taken =
        Tensor::dense(scratch + padded.scratch_bytes, dtype, rows, round_up(cols, kAlignedColumns));
    padded.scratch_bytes += round_up(taken.bytes(), kAlignment);
    return taken;
  };
  const auto in_line = [&](const Tensor& matrix, int64_t rows, bool is_read) {
    if (is_in_line(matrix) && rows == matrix.rows) return matrix;
    const Tensor copy = take(matrix.dtype, rows, matrix.cols);
    if (is_read) padded.steps.emplace_back(PaddedCopy{matrix, copy});
    return copy;
  };

  const LinearPass rest = with_outputs(pass, {in_place, outputs});
  // x's gradient then has two terms, which are added in float32 so that it is rounded only once.
  const bool has_two_terms = in_place > 0 && pass.writes == Writes::x;
  const Tensor x = has_two_terms ? take(DType::float32, pass.x.rows, pass.x.cols)
                                 : in_line(pass.x, pass.x.rows, pass.writes != Writes::x);
  if (in_place > 0)
    padded.steps.emplace_back(matmul_of({pass.writes, x, body.weight, body.y, pass.adds_to_y}));
  Matmul last =
      matmul_of({pass.writes, x, in_line(rest.weight, round_up(rest.y.cols, kAlignedColumns), true),
                 in_line(rest.y, rest.y.rows, pass.writes != Writes::y || pass.adds_to_y), pass.adds_to_y});
  last.accumulates = last.accumulates || has_two_terms;
  padded.steps.emplace_back(last);
  const Tensor result = matmul_of(rest).c;
  if (has_two_terms || !is_in_line(result) || result.rows != last.c.rows)
    padded.steps.emplace_back(PaddedCopy{last.c, result});
  return padded;
}

int64_t padding_scratch_bytes(const Graph& graph) {
  if (graph.is_exact()) return 0;  // its matmuls are our own
  Forms forms(graph);
  int64_t most = 0;
  const Overloaded look{[&]<LinearOp Op>(const Op& op) {
                          most = std::max(
                              most, pad_linear(LinearPass::of(op, forms), forms.aligned()).scratch_bytes);
                        },
                        [](const auto& /*op*/) {}};
  for (const Node& node : graph.nodes()) visit_op(node, look);
  return most;
}

}  // namespace kerf
