#pragma once

#include <concepts>
#include <variant>
#include <vector>

#include "core/tensor.h"
#include "model/graph/graph.h"
#include "model/graph/ops/experts.h"

// A GPU's fast bf16 matmuls need every row of every matrix to start and end on 16 bytes. This turns a linear
// op of any size into such matmuls. The CUDA back end runs them, and the planner counts their memory.
namespace kerf {

// c = a b, or c += a b, all row-major and summed in float32. With bf16 factors, c may be either type.
struct Matmul {
  struct Factor {
    Tensor matrix;
    bool transposed = false;
  };
  Factor a, b;
  Tensor c;
  bool accumulates = false;
};

// Each element of `to` gets the one at its place in `from`, or zero if there is none.
struct PaddedCopy {
  Tensor from, to;
};

// One pass of y = x weight^T. The tensor that it writes, and y in a backward pass, are gradients.
struct LinearPass {
  using Writes = GroupedMatmul::Writes;
  Writes writes;
  Tensor x, weight, y;
  bool adds_to_y = false;

  // These take a Frame or Forms.
  static LinearPass of(const Linear& op, auto& f) {
    return {Writes::y, f[op.x], f[op.weight], f[op.y], op.accumulates};
  }
  static LinearPass of(const LinearInputGrad& op, auto& f) {
    return {Writes::x, f[op.dx], f[op.weight], f[op.dy]};
  }
  static LinearPass of(const LinearWeightGrad& op, auto& f) {
    return {Writes::weight, f[op.x], f[op.d_weight], f[op.dy]};
  }
};

template <class Op>
concept LinearOp =
    std::same_as<Op, Linear> || std::same_as<Op, LinearInputGrad> || std::same_as<Op, LinearWeightGrad>;

// With fewer tokens, as in generating, copying a weight would take longer than a slow matmul does.
inline constexpr int64_t kLeastPaddedTokens = 16;

struct PaddedPass {
  std::vector<std::variant<Matmul, PaddedCopy>> steps;
  int64_t scratch_bytes = 0;
};

// What is out of line is copied into `scratch`, with zeros after it. If only the number of outputs is odd and
// y's rows start in line, as with the logits, just the last few outputs are copied.
PaddedPass pad_linear(const LinearPass& pass, std::byte* scratch);

// The most that any of the graph's ops needs.
int64_t padding_scratch_bytes(const Graph& graph);

}  // namespace kerf
