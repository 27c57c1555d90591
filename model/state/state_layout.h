#pragma once

#include <limits>
#include <vector>

#include "model/state/holding.h"
#include "model/state/states.h"

namespace kerf {

inline constexpr Range kEveryUnit{0, std::numeric_limits<int64_t>::max()};

// How a sharded optimizer (ZeRO-1) cuts a rank's parameters over the replicas.
struct Sharding {
  enum class Cut : uint8_t {
    none,
    by_bucket,
    by_piece,  // for a parameter that other ranks have pieces of, so that they all cut those alike
  };

  std::vector<Cut> parameters;  // if empty, none is cut
  int replica = 0;
  int replicas = 1;
};

// Consecutive elements of the flat buffers, seen as a matrix, that one collective moves between the replicas:
// a unit's matrices of one width, stacked; or a rank's vectors of one placement, as one column.
struct Bucket {
  std::vector<size_t> parameters;
  int64_t unit = 0;  // the first of the rank's that uses it
  int64_t rows = 0;
  int64_t cols = 0;
  UpdateRule update = UpdateRule::adamw;
  bool holds_vectors = false;
  bool has_weight_decay = false;
  bool is_sharded = false;
  Range own_rows;  // those that this replica updates
  int64_t offset = 0;
  int64_t compact_offset = 0;

  Range elements() const { return Range{0, rows * cols}.shifted(offset); }
  Range own_elements() const { return own_rows.scaled(cols).shifted(offset); }
  Range compact_elements() const { return Range{0, own_rows.size() * cols}.shifted(compact_offset); }
};

// Where a rank's state lies in its flat buffers, and which of it the rank updates. Gaps stay zero.
//
//   the full layout      | vectors | whole matrices | sharded matrices ........... | frozen |
//   the compact layout   | vectors | whole matrices | this replica's rows | frozen |
//
// Gradients and the weights that kernels read have the full layout. Moments have the compact one, and so have
// the float32 master weights under bf16.
class StateLayout {
 public:
  explicit StateLayout(std::vector<Parameter> parameters, const Sharding& sharding = {});

  const std::vector<Parameter>& parameters() const { return parameters_; }
  // In the order of their offsets.
  const std::vector<Bucket>& buckets() const { return buckets_; }
  size_t index_of(const std::string& parameter) const;

  // In the full layout.
  Range elements_of(size_t parameter) const {
    return Range{0, parameters_[parameter].size()}.shifted(offsets_[parameter]);
  }
  Range elements_of(const Holding& holding) const {
    return holding.rows.scaled(parameters_[holding.parameter].cols()).shifted(offsets_[holding.parameter]);
  }
  // Its only one, unless it is cut by piece.
  const Bucket& first_bucket_of(size_t parameter) const { return buckets_[first_buckets_[parameter]]; }
  // For a holding within one piece.
  size_t bucket_of(const Holding& holding) const;
  Holding updated_part(const Holding& holding) const;

  // The lengths of the buffers.
  int64_t full_size() const;
  int64_t gradient_size() const;
  int64_t compact_size(State state) const;

  // Of the buckets that these units use first.
  StateBytes bytes(Range units, DType compute, bool trains) const;

 private:
  void place(const Bucket& bucket, bool is_cut_by_piece, const Sharding& sharding);

  std::vector<Parameter> parameters_;
  std::vector<Bucket> buckets_;
  std::vector<int64_t> offsets_;       // by parameter
  std::vector<size_t> first_buckets_;  // likewise
};

}  // namespace kerf
