#include "model/state/state_layout.h"

#include <algorithm>
#include <tuple>

#include "core/error.h"
#include "model/graph/memory_plan.h"

namespace kerf {
namespace {

using Cut = Sharding::Cut;

constexpr int64_t kAlignedElements = kAlignment / 2;  // in bf16 too
// A bucket of this size is past any link's latency, and a larger one would only start later.
constexpr int64_t kFullBucketElements = 1 << 23;
// What FSDP gathers at once also takes memory.
constexpr int64_t kFullGatheredElements = 1 << 19;

bool is_split(const Parameter& parameter) {
  return parameter.placement == Placement::split_rows || parameter.placement == Placement::split_columns;
}

// A ring's order of additions depends on an element's place in its bucket. So what all tensor ranks have
// whole never shares a bucket with what they have unequal slices of, or the copies' bits would drift apart.
bool may_join(const Bucket& bucket, const Parameter& first, const Parameter& next, int64_t full) {
  if (first.update() != next.update() || first.is_matrix() != next.is_matrix() ||
      first.has_compute_type() != next.has_compute_type() || first.is_spread != next.is_spread)
    return false;
  if (bucket.holds_vectors) return first.placement == next.placement;
  if (first.is_spread) return false;  // or ranks with fewer experts might have fewer buckets
  const int64_t size = bucket.rows * bucket.cols;
  return is_split(first) && is_split(next) && first.unit == next.unit && first.cols() == next.cols() &&
         size < full && size % kAlignedElements == 0;
}

// With no offsets yet.
std::vector<Bucket> group_into_buckets(const std::vector<Parameter>& parameters, std::span<const Cut> cuts,
                                       int64_t full) {
  std::vector<Bucket> buckets;
  std::vector<size_t> open;  // those of vectors, and those of the latest unit
  for (size_t index = 0; index < parameters.size(); ++index) {
    const Parameter& parameter = parameters[index];
    std::erase_if(open, [&](size_t each) {
      return !buckets[each].holds_vectors && buckets[each].unit != parameter.unit;
    });
    auto joined = std::find_if(open.rbegin(), open.rend(), [&](size_t each) {
      const size_t first = buckets[each].parameters.front();
      return cuts[first] == cuts[index] && cuts[index] != Cut::by_piece &&
             may_join(buckets[each], parameters[first], parameter, full);
    });
    if (joined == open.rend()) {
      open.push_back(buckets.size());
      buckets.push_back({.unit = parameter.unit,
                         .cols = parameter.cols(),
                         .update = parameter.update(),
                         .holds_vectors = !parameter.is_matrix(),
                         .has_compute_type = parameter.has_compute_type(),
                         .has_weight_decay = parameter.pieces.front().tensor.has_weight_decay(),
                         .is_spread = parameter.is_spread,
                         .is_sharded = cuts[index] != Cut::none});
      joined = open.rbegin();
    }
    Bucket& bucket = buckets[*joined];
    bucket.parameters.push_back(index);
    bucket.rows += bucket.holds_vectors ? round_up(parameter.rows(), kAlignedElements) : parameter.rows();
  }
  std::ranges::stable_sort(buckets, {}, [](const Bucket& bucket) {
    return std::tuple(bucket.update, bucket.is_sharded, !bucket.holds_vectors, bucket.has_compute_type);
  });
  return buckets;
}

// NCCL's reduce-scatter and all-gather need equal parts, and the calls that stand in for them are slower.
// That is worth a few rows of zeros.
int64_t padded_rows(int64_t rows, int replicas) {
  constexpr int64_t kRowsForEachPadded = 32;
  const int64_t padded = round_up(rows, replicas);
  return (padded - rows) * kRowsForEachPadded <= rows ? padded : rows;
}

}  // namespace

StateLayout::StateLayout(std::vector<Parameter> parameters, const Sharding& sharding)
    : parameters_(std::move(parameters)),
      shards_weights_(sharding.cuts_weights),
      elements_(parameters_.size()),
      first_buckets_(parameters_.size()) {
  std::vector<Cut> cuts = sharding.parameters;
  cuts.resize(parameters_.size(), Cut::none);
  for (size_t index = 0; index < parameters_.size(); ++index)
    indices_.emplace(parameters_[index].name, index);
  for (const Bucket& bucket :
       group_into_buckets(parameters_, cuts, shards_weights_ ? kFullGatheredElements : kFullBucketElements))
    place(bucket, cuts[bucket.parameters.front()] == Cut::by_piece, sharding);
}

void StateLayout::place(Bucket bucket, bool is_cut_by_piece, const Sharding& sharding) {
  bucket.replica = bucket.is_spread ? sharding.expert_replica : sharding.replica;
  bucket.replicas = bucket.is_spread ? sharding.expert_replicas : sharding.replicas;
  int64_t offset = full_size();
  int64_t next = offset;
  for (const size_t index : bucket.parameters) {
    elements_[index] = Range{0, parameters_[index].size()}.shifted(next);
    first_buckets_[index] = buckets_.size();
    next += round_up(parameters_[index].size(), kAlignedElements);
  }
  std::vector<int64_t> parts{bucket.is_sharded ? padded_rows(bucket.rows, bucket.replicas) : bucket.rows};
  if (const auto& pieces = parameters_[bucket.parameters.front()].pieces;
      is_cut_by_piece && pieces.size() > 1) {
    parts.resize(pieces.size());
    std::ranges::transform(pieces, parts.begin(), [](const Piece& piece) { return piece.slice.rows.size(); });
  }
  for (const int64_t rows : parts) {
    Bucket placed = bucket;
    placed.rows = rows;
    placed.own_rows = bucket.is_sharded ? share(rows, bucket.replicas, bucket.replica) : Range{0, rows};
    placed.offset = std::exchange(offset, offset + rows * bucket.cols);
    placed.compact_offset = compact_size(State::weight);
    buckets_.push_back(std::move(placed));
  }
}

size_t StateLayout::index_of(const std::string& parameter) const {
  const auto found = indices_.find(parameter);
  ensure(found != indices_.end(), "a program has {}, which its store lacks", parameter);
  return found->second;
}

size_t StateLayout::bucket_of(const Holding& holding) const {
  size_t index = first_buckets_[holding.parameter];
  while (!buckets_.at(index).elements().contains(elements_of(holding))) ++index;
  return index;
}

Holding StateLayout::updated_part(const Holding& holding, int replica) const {
  const Bucket& bucket = buckets_[bucket_of(holding)];
  if (!bucket.is_sharded) return holding;
  const int64_t first_row = (elements_of(holding).begin - bucket.offset) / bucket.cols;
  const Holding part = holding.within(
      share(bucket.rows, bucket.replicas, replica).shifted(holding.piece.slice.rows.begin - first_row));
  return part.rows.empty() ? holding.within({}) : part;
}

int64_t StateLayout::full_size() const {
  return buckets_.empty() ? 0 : round_up(buckets_.back().elements().end, kAlignedElements);
}

int64_t StateLayout::gradient_size() const {
  const auto frozen = std::ranges::find(buckets_, UpdateRule::frozen, &Bucket::update);
  return frozen == buckets_.end() ? held_size() : (shards_weights_ ? frozen->compact_offset : frozen->offset);
}

int64_t StateLayout::compact_size(State state) const {
  const auto last = std::find_if(buckets_.rbegin(), buckets_.rend(),
                                 [&](const Bucket& bucket) { return has_state(bucket.update, state); });
  return last == buckets_.rend() ? 0 : round_up(last->compact_elements().end, kAlignedElements);
}

int64_t StateLayout::master_size(bool trains) const {
  const auto last = std::find_if(buckets_.rbegin(), buckets_.rend(),
                                 [&](const Bucket& bucket) { return bucket.has_master(trains); });
  return last == buckets_.rend() ? 0 : round_up(last->compact_elements().end, kAlignedElements);
}

StateBytes StateLayout::bytes(Range units, DType compute, bool trains, bool is_exact) const {
  StateBytes bytes;
  for (const Bucket& bucket : buckets_) {
    if (!units.contains(bucket.unit)) continue;
    bytes += StateBytes::of(trains ? bucket.update : UpdateRule::frozen, compute,
                            held_rows(bucket).size() * bucket.cols, bucket.own_elements().size(), is_exact);
  }
  return bytes;
}

}  // namespace kerf
