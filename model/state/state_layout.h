#pragma once

#include <limits>
#include <map>
#include <vector>

#include "model/state/holding.h"
#include "model/state/states.h"

namespace kerf {

inline constexpr Range kEveryUnit{0, std::numeric_limits<int64_t>::max()};

// How a rank's parameters are cut over the replicas: their moments (ZeRO-1), or all of their state (FSDP).
struct Sharding {
  enum class Cut : uint8_t {
    none,
    by_bucket,
    by_piece,  // for a parameter that other ranks have pieces of, so that they all cut those alike
  };

  std::vector<Cut> parameters;  // if empty, none is cut
  int replica = 0;
  int replicas = 1;
  bool cuts_weights = false;
  // The same two for spread experts.
  int expert_replica = 0;
  int expert_replicas = 1;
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
  bool has_compute_type = false;
  bool has_weight_decay = false;
  bool is_spread = false;
  bool is_sharded = false;
  int replica = 0;  // among those that it is cut over
  int replicas = 1;
  Range own_rows;  // those that this replica updates
  int64_t offset = 0;
  int64_t compact_offset = 0;

  // Under bf16, whether it has float32 weights too.
  bool has_master(bool trains) const { return !has_compute_type || (trains && update != UpdateRule::frozen); }
  Range elements() const { return Range{0, rows * cols}.shifted(offset); }
  Range own_elements() const { return own_rows.scaled(cols).shifted(offset); }
  Range compacted(Range some) const { return some.shifted(compact_offset - own_elements().begin); }
  Range compact_elements() const { return compacted(own_elements()); }
};

// Where a rank's state lies in its flat buffers, and which of it the rank updates. Gaps stay zero.
//
//   the full layout      | vectors | whole matrices | sharded matrices ........... | frozen |
//   the compact layout   | vectors | whole matrices | this replica's rows | frozen |
//
// Gradients and the weights that kernels read have the full layout. Moments have the compact one, and so have
// the float32 master weights under bf16, which end before the frozen matrices. Under FSDP everything has the
// compact one.
class StateLayout {
 public:
  explicit StateLayout(std::vector<Parameter> parameters, const Sharding& sharding = {});

  const std::vector<Parameter>& parameters() const { return parameters_; }
  // In the order of their offsets.
  const std::vector<Bucket>& buckets() const { return buckets_; }
  bool shards_weights() const { return shards_weights_; }

  size_t index_of(const std::string& parameter) const;

  // In the full layout.
  Range elements_of(size_t parameter) const { return elements_[parameter]; }
  Range elements_of(const Holding& holding) const {
    return holding.rows.scaled(parameters_[holding.parameter].cols())
        .shifted(elements_[holding.parameter].begin);
  }
  // Its only one, unless it is cut by piece.
  const Bucket& first_bucket_of(size_t parameter) const { return buckets_[first_buckets_[parameter]]; }
  // For a holding within one piece.
  size_t bucket_of(const Holding& holding) const;
  Holding updated_part(const Holding& holding) const {
    return updated_part(holding, buckets_[bucket_of(holding)].replica);
  }
  // The same for another of the replicas that it is cut over.
  Holding updated_part(const Holding& holding, int replica) const;

  // Of a bucket, the rows whose gradients and kernels' weights the rank holds; and where their buffers have
  // some elements of the full layout that start in those.
  Range held_rows(const Bucket& bucket) const {
    return shards_weights_ ? bucket.own_rows : Range{0, bucket.rows};
  }
  Range held_elements(const Bucket& bucket, Range elements) const {
    return shards_weights_ ? bucket.compacted(elements) : elements;
  }

  // The lengths of the buffers.
  int64_t held_size() const { return shards_weights_ ? compact_size(State::weight) : full_size(); }
  int64_t gradient_size() const;
  int64_t compact_size(State state) const;
  int64_t master_size(bool trains) const;

  // Of the buckets that these units use first.
  StateBytes bytes(Range units, DType compute, bool trains, bool is_exact = false) const;

 private:
  int64_t full_size() const;
  void place(Bucket bucket, bool is_cut_by_piece, const Sharding& sharding);

  std::vector<Parameter> parameters_;
  bool shards_weights_;

  std::map<std::string, size_t> indices_;  // of the parameters
  std::vector<Bucket> buckets_;
  std::vector<Range> elements_;        // by parameter
  std::vector<size_t> first_buckets_;  // likewise
};

}  // namespace kerf
