#include "worker/runtime/gradient_sums.h"

#include <algorithm>
#include <limits>

namespace kerf {

std::vector<int64_t> replica_cuts(const Holding& piece, int replicas) {
  std::vector<int64_t> cuts{0};
  for (int replica = 0; replica < replicas; ++replica)
    cuts.push_back(share(piece.rows.size(), replicas, replica).end);
  return cuts;
}

GradientSums::GradientSums(const Runtime& runtime, const Executor& executor, const Ownership& ownership,
                           const Groups& groups)
    : runtime_(runtime), ownership_(ownership), groups_(groups) {
  const ParameterStore& store = runtime.store;
  std::vector<Moment> last_updates(store.parameters().size(), {std::numeric_limits<int>::min(), 0});
  for (int chunk = 0; chunk < std::ssize(executor.chunks()); ++chunk) {
    const Graph& graph = executor.chunks()[chunk].program().graph;
    for (int64_t node = 0; node < std::ssize(graph.nodes()); ++node) {
      for (const Operand& operand : operands_of(graph.nodes()[node])) {
        const Value& value = graph.values()[graph.root(operand.id)];
        if (value.storage != Storage::gradient) continue;
        Moment& last = last_updates[store.index_of(graph.parameters()[value.source].name)];
        last = std::max(last, Moment{-chunk, node});
      }
    }
  }

  // Smaller sums would cost more in latency than they gain by starting sooner.
  constexpr int64_t kLeastBucketElements = 1 << 19;
  std::vector<Bucket> cut(store.parameters().size());
  for (const Holding& piece : holdings_of(store.parameters())) {
    if (store.sharding().cuts(piece.parameter)) cut[piece.parameter].pieces.push_back(piece);
  }
  for (size_t index = 0; index < store.parameters().size(); ++index) {
    const Range columns = store.columns_of(index);
    cut[index].ready = last_updates[index];
    if (!store.whole_matrices().contains(columns)) continue;
    if (buckets_.empty() || buckets_.back().columns.size() >= kLeastBucketElements)
      buckets_.push_back({last_updates[index], columns});
    buckets_.back().columns.end = columns.end;
    buckets_.back().ready = std::max(buckets_.back().ready, last_updates[index]);
  }
  std::ranges::copy_if(cut, std::back_inserter(buckets_),
                       [](const Bucket& bucket) { return !bucket.pieces.empty(); });
  if (!store.vectors().empty()) buckets_.push_back({std::ranges::max(last_updates), store.vectors()});
  std::ranges::stable_sort(buckets_, {}, &Bucket::ready);
}

void GradientSums::start(const Bucket& bucket) {
  const ParameterStore& store = runtime_.store;
  const Tensor gradients = store.all_gradients();
  if (bucket.pieces.empty()) {
    const Tensor columns = gradients.col_slice(bucket.columns);
    tickets_.push_back(runtime_.transport.start_all_reduce(groups_.data, columns, columns));
  }
  for (const Holding& piece : bucket.pieces) {
    tickets_.push_back(runtime_.transport.start_reduce_scatter(
        groups_.data, store.part(gradients, piece), store.part(gradients, store.sharding().part_of(piece)),
        replica_cuts(piece, store.sharding().replicas)));
  }
}

void GradientSums::start_ready(int chunk, int64_t node) {
  while (started_ < buckets_.size() && buckets_[started_].ready <= Moment{-chunk, node})
    start(buckets_[started_++]);
}

void GradientSums::wait_for_all() {
  for (const Ticket ticket : tickets_) runtime_.transport.wait(ticket);
  tickets_.clear();
}

// The replicas come first: the holders of a shared parameter then add the same numbers, and so keep the same
// bits.
void GradientSums::finish() {
  start_ready(0, std::numeric_limits<int64_t>::max());
  started_ = 0;
  wait_for_all();
  for (size_t group = 0; group < groups_.shared.size(); ++group) {
    for (const Holding& holding : ownership_.shared[group].holdings) {
      const Tensor rows = runtime_.store.part(runtime_.store.all_gradients(), holding);
      tickets_.push_back(runtime_.transport.start_all_reduce(groups_.shared[group], rows, rows));
    }
  }
  wait_for_all();
}

}  // namespace kerf
