#include "model/state/weight_sharding.h"

#include <algorithm>
#include <map>

#include "model/graph/gradients.h"
#include "model/state/step_collectives.h"

namespace kerf {
namespace {

// The whole of a bucket; or of the several that a parameter has which is cut by piece.
struct Unsharded {
  Storage storage;  // of the parameters' values that it stands for
  std::map<size_t, ValueId> buckets;
};

// By their buffers.
std::map<ValueId, Unsharded> move_into_buffers(const StateLayout& layout, Graph& graph) {
  std::map<std::pair<Storage, size_t>, ValueId> buffers;  // by their first buckets
  std::map<ValueId, Unsharded> all;
  const auto values = static_cast<ValueId>(graph.values().size());
  for (ValueId id = 0; id < values; ++id) {
    const Storage storage = graph.values()[id].storage;
    if (storage != Storage::weight && storage != Storage::gradient) continue;
    const Value value = graph[id];
    const size_t parameter = layout.index_of(graph.parameters()[value.source].name);
    const Bucket& first = layout.first_bucket_of(parameter);
    if (!first.is_sharded) continue;
    const auto rows_of = [&](Range elements) {
      return Range{(elements.begin - first.offset) / first.cols, (elements.end - first.offset) / first.cols};
    };
    const Range rows = rows_of(layout.elements_of(parameter));
    const size_t number = &first - layout.buckets().data();
    const auto [entry, is_new] = buffers.try_emplace({storage, number});
    if (is_new) {
      entry->second =
          graph.buffer("whole_" + value.name, std::max(first.rows, rows.end), first.cols, value.dtype);
      Unsharded& whole = all[entry->second] = {storage};
      for (size_t each = number;
           each < layout.buckets().size() && layout.buckets()[each].parameters == first.parameters; ++each)
        whole.buckets[each] = graph.row_view(entry->second, rows_of(layout.buckets()[each].elements()));
    }
    graph.move_into(id, entry->second, rows.begin);
  }
  return all;
}

// The nodes of one pass, with those that are to go before each.
class ShardedPass {
 public:
  ShardedPass(const Ownership& ownership, bool overlaps, Graph& graph, Range pass,
              const std::map<ValueId, Unsharded>& buffers)
      : layout_(ownership.layout), overlaps_(overlaps), graph_(graph), pass_(pass) {
    std::map<ValueId, Range> nodes;
    for (int64_t node = pass.begin; node < pass.end; ++node) {
      for (const Operand& operand : operands_of(graph.nodes()[node])) {
        if (const ValueId root = graph.root(operand.id); buffers.contains(root))
          nodes.try_emplace(root, Range{node, node}).first->second.end = node + 1;
      }
    }
    std::vector<Use> reads;
    std::vector<Use> updates;
    for (const auto& [buffer, range] : nodes) {
      const Unsharded& whole = buffers.at(buffer);
      // Expert ranks may have unequal numbers of experts, and must still start their collectives in one
      // order.
      constexpr int64_t kLargerThanAny = int64_t{1} << 48;
      const int64_t size =
          layout_.buckets()[whole.buckets.begin()->first].is_spread ? kLargerThanAny : graph[buffer].size();
      (whole.storage == Storage::weight ? reads : updates).push_back({buffer, &whole, range, size});
    }
    reduce_scatter(std::move(updates));
    all_gather(std::move(reads));
  }

  void append_to(std::vector<Node>& nodes) const {
    auto added = before_.begin();
    for (int64_t node = pass_.begin; node <= pass_.end; ++node) {
      for (; added != before_.end() && added->first == node; ++added) nodes.push_back(added->second);
      if (node < pass_.end) nodes.push_back(graph_.nodes()[node]);
    }
  }

 private:
  struct Use {
    ValueId buffer;
    const Unsharded* whole;
    Range nodes;
    int64_t size;
  };

  Peers peers_for(size_t index) const {
    const Bucket& bucket = layout_.buckets()[index];
    return {axis_for(bucket.is_spread, Axis::shard), bucket.replicas};
  }

  // A matmul's time and a collective's both go with the matrix's size. So this is how many of the uses that
  // follow the first hide its collective; or all of them, if they are too few.
  int64_t uses_to_hide(const auto& first, const auto& end) const {
    int64_t count = 0;
    for (int64_t size = 0; overlaps_ && size < first->size && first + count + 1 != end;)
      size += first[++count].size;
    return count;
  }

  void all_gather(std::vector<Use> reads) {
    std::ranges::stable_sort(reads, {}, [](const Use& use) { return use.nodes.begin; });
    std::vector<int64_t> starts(reads.size());
    int64_t start = pass_.end;  // they start in the order that they are needed
    for (auto use = reads.rbegin(); use != reads.rend(); ++use) {
      const auto earlier = use + uses_to_hide(use, reads.rend());
      start = std::min(start, overlaps_ && earlier + 1 == reads.rend() ? pass_.begin : earlier->nodes.begin);
      starts[reads.rend() - use - 1] = start;
    }
    std::multimap<int64_t, Node> waits;
    for (size_t index = 0; index < reads.size(); ++index) {
      for (const auto& [bucket, whole] : reads[index].whole->buckets) {
        const ValueId own = value_of_bucket(graph_, layout_, bucket, Storage::weight_bucket);
        before_.emplace(starts[index], StartAllGather{peers_for(bucket), own, whole});
        waits.emplace(reads[index].nodes.begin, Wait{own, whole});
      }
    }
    before_.insert(waits.begin(), waits.end());
  }

  void reduce_scatter(std::vector<Use> updates) {
    std::ranges::stable_sort(updates, {}, [](const Use& use) { return use.nodes.end; });
    std::multimap<int64_t, Node> waits;
    for (auto use = updates.begin(); use != updates.end(); ++use) {
      const auto later = use + uses_to_hide(use, updates.end());
      const int64_t due = overlaps_ && later + 1 == updates.end() ? pass_.end : later->nodes.end;
      for (const auto& [bucket, whole] : use->whole->buckets) {
        const Range rows = layout_.buckets()[bucket].own_rows;
        const ValueId own = graph_.row_view(whole, rows.shifted(graph_[whole].rows.begin));
        before_.emplace(use->nodes.end, StartReduceScatter{peers_for(bucket), whole, own});
        waits.emplace(due, Wait{whole, own});
        if (rows.empty()) continue;
        const ValueId total = value_of_bucket(graph_, layout_, bucket, Storage::gradient_bucket);
        waits.emplace(due, sum_of(graph_, own, total, total, Grid::parameters));
      }
    }
    before_.insert(waits.begin(), waits.end());
    // Last, so that it may take the memory of one that has just been waited for.
    for (const Use& use : updates)
      before_.emplace(use.nodes.begin, sum_of(graph_, kNoValue, kNoValue, use.buffer, Grid::parameters));
  }

  const StateLayout& layout_;

  bool overlaps_;
  Graph& graph_;
  Range pass_;
  std::multimap<int64_t, Node> before_;  // in the order of their adding
};

}  // namespace

void add_weight_sharding(const Ownership& ownership, bool overlaps, Graph& graph, Passes& passes) {
  if (!ownership.layout.shards_weights()) return;
  const std::map<ValueId, Unsharded> buffers = move_into_buffers(ownership.layout, graph);
  std::vector<Node> nodes;
  for (Range* pass : {&passes.forward, &passes.backward, &passes.weights}) {
    const int64_t begin = std::ssize(nodes);
    ShardedPass(ownership, overlaps, graph, *pass, buffers).append_to(nodes);
    *pass = {begin, std::ssize(nodes)};
  }
  graph.replace_nodes_from(0, nodes);
}

}  // namespace kerf
