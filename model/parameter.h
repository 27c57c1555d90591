#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "core/slice.h"

namespace kerf {

// What a training step does to a tensor. model/state/states.h says what each rule keeps.
enum class UpdateRule : uint8_t {
  adamw,
  muon,
  balance,  // a router's choice bias, which follows its experts' loads
  frozen,
};

// A tensor of the model as checkpoints name it: whole, unfused and unpadded. Matrices are [outputs, inputs].
struct LogicalTensor {
  std::string name;
  std::vector<int64_t> shape;  // one or two sizes
  // Its elements start as normal draws, or uniform ones.
  float initial_mean = 0;
  float initial_std = 0;
  UpdateRule update = UpdateRule::adamw;
  bool is_uniform = false;
  int64_t leaves = 1;  // at most, on the side where tensor ranks cut it

  bool is_vector() const { return shape.size() == 1; }
  bool has_weight_decay() const { return !is_vector(); }
  Slice whole() const { return {{0, shape.front()}, {0, is_vector() ? 1 : shape.back()}}; }
  Slice rows(Range range) const { return {range, whole().cols}; }
};

// Fills `out` with a slice's initial weights, which depend on the seed, the name and each element's global
// index.
void draw_initial_weights(const LogicalTensor& tensor, const Slice& slice, uint64_t seed,
                          std::span<float> out);

// How a value lies on the tensor axis.
enum class Placement : uint8_t {
  same,        // copies that do the same work, so each has the whole gradient
  shared,      // copies that feed different work, so each has a term of the gradient
  partial,     // terms that await a sum
  split_rows,  // where ranks' rows overlap, as copied KV heads do, those rows are shared
  split_columns,
  split_tokens,  // each rank has its own rows of the micro-batch
};

// That of a parameter which every rank has whole, and applies to values that lie so. Unless all ranks apply
// it to the same values, each has only a term of its gradient.
constexpr Placement placement_beside(Placement values) {
  return values == Placement::same ? Placement::same : Placement::shared;
}

struct Piece {
  LogicalTensor tensor;
  Slice slice;
};

// One matrix in a rank's memory: slices of logical tensors, stacked by rows so that one matmul serves them
// all.
struct Parameter {
  std::string name;
  Placement placement = Placement::same;
  std::vector<Piece> pieces;
  bool stays_float32 = false;  // a matrix that kernels read as they do vectors
  int64_t unit = 0;            // the first of its graph's that uses it

  bool is_spread = false;  // it has only this rank's experts, of those that the expert axis shares out

  static Parameter of(const LogicalTensor& tensor, const Slice& slice, Placement placement) {
    return {tensor.name, placement, {{tensor, slice}}};
  }

  int64_t rows() const { return rows_of(pieces.size() - 1).end; }
  int64_t cols() const { return pieces.front().slice.cols.size(); }
  int64_t size() const { return rows() * cols(); }
  bool is_matrix() const { return !pieces.front().tensor.is_vector(); }
  UpdateRule update() const { return pieces.front().tensor.update; }
  // By its gradient.
  bool is_trained() const { return update() == UpdateRule::adamw || update() == UpdateRule::muon; }
  bool has_compute_type() const { return is_matrix() && !stays_float32; }
  // Where a piece lies in the stack.
  Range rows_of(size_t piece) const;
};

}  // namespace kerf
