#include "model/state/step_collectives.h"

#include <algorithm>
#include <map>
#include <set>

namespace kerf {
namespace {

struct Exchange {
  Node start;
  Wait wait;
};

// For each bucket, the nodes from the first that uses it in that way to the last.
std::map<size_t, Range> find_uses(const Graph& graph, const StateLayout& layout, Storage storage) {
  std::map<std::string, std::vector<size_t>> buckets_of;
  for (size_t bucket = 0; bucket < layout.buckets().size(); ++bucket) {
    for (const size_t parameter : layout.buckets()[bucket].parameters)
      buckets_of[layout.parameters()[parameter].name].push_back(bucket);
  }
  std::map<size_t, Range> uses;
  for (int64_t node = 0; node < std::ssize(graph.nodes()); ++node) {
    for (const Operand& operand : operands_of(graph.nodes()[node])) {
      const Value& value = graph.values()[graph.root(operand.id)];
      const auto use = [&](size_t bucket) {
        uses.try_emplace(bucket, Range{node, node}).first->second.end = node + 1;
      };
      if (value.storage == storage)
        std::ranges::for_each(buckets_of.at(graph.parameters()[value.source].name), use);
      if (value.storage == Storage::gradient_bucket && storage == Storage::gradient) use(value.source);
    }
  }
  return uses;
}

// The ranks that each have a term of what this one holds of a bucket's gradient.
Peers replicas_of(const Ownership& ownership, const Bucket& bucket) {
  const Axis axis =
      axis_for(bucket.is_spread,
               bucket.is_sharded && ownership.layout.shards_weights() ? Axis::replicate : Axis::data);
  return {axis, ownership.mesh.degree(axis)};
}

Exchange reduce_over_replicas(Graph& graph, const Ownership& ownership, size_t index) {
  const Bucket& bucket = ownership.layout.buckets()[index];
  const Peers replicas = replicas_of(ownership, bucket);
  const ValueId all = value_of_bucket(graph, ownership.layout, index, Storage::gradient_bucket);
  if (!bucket.is_sharded || ownership.layout.shards_weights())
    return {StartAllReduce{replicas, all, all}, {all, all}};
  const ValueId own = graph.row_view(all, bucket.own_rows);
  return {StartReduceScatter{replicas, all, own}, {all, own}};
}

Exchange gather_from_replicas(Graph& graph, const Ownership& ownership, size_t index) {
  const ValueId all = value_of_bucket(graph, ownership.layout, index, Storage::weight_bucket);
  const Bucket& bucket = ownership.layout.buckets()[index];
  const ValueId own = graph.row_view(all, bucket.own_rows);
  return {StartAllGather{replicas_of(ownership, bucket), own, all}, {own, all}};
}

// A stage's tensor ranks lay out their shared vectors alike, so one all-reduce can take them all.
bool is_summed_whole(const StateLayout& layout, const Bucket& bucket, const SharedHoldings& group) {
  if (!bucket.holds_vectors || group.axis != Axis::tensor) return false;
  std::set<size_t> members;
  for (const Holding& holding : group.holdings) members.insert(holding.parameter);
  const auto is_in_group = [&](size_t parameter) {
    return layout.parameters()[parameter].placement == Placement::shared && members.contains(parameter);
  };
  return std::ranges::all_of(bucket.parameters, is_in_group);
}

std::vector<Exchange> reduce_over_holders(Graph& graph, const Ownership& ownership) {
  const StateLayout& layout = ownership.layout;
  std::vector<Exchange> exchanges;
  for (int index = 0; index < std::ssize(ownership.shared); ++index) {
    const SharedHoldings& group = ownership.shared[index];
    std::map<size_t, bool> is_whole;  // by bucket
    for (const Holding& holding : group.holdings) {
      const size_t number = layout.bucket_of(holding);
      const Bucket& bucket = layout.buckets()[number];
      const auto [whole, is_new] = is_whole.try_emplace(number);
      if (is_new) whole->second = is_summed_whole(layout, bucket, group);
      if (whole->second && !is_new) continue;
      const Range elements =
          (whole->second ? bucket.elements() : layout.elements_of(holding)).shifted(-bucket.offset);
      const ValueId rows = graph.row_view(value_of_bucket(graph, layout, number, Storage::gradient_bucket),
                                          {elements.begin / bucket.cols, elements.end / bucket.cols});
      const Peers holders{group.axis, static_cast<int>(group.ranks.size()), index};
      exchanges.push_back({StartAllReduce{holders, rows, rows}, {rows, rows}});
    }
  }
  return exchanges;
}

}  // namespace

ValueId value_of_bucket(Graph& graph, const StateLayout& layout, size_t index, Storage storage) {
  const Bucket& bucket = layout.buckets()[index];
  return graph.bucket(storage, static_cast<int32_t>(index), layout.held_rows(bucket), bucket.cols);
}

void add_step_collectives(const Ownership& ownership, const StageOptions& options, Graph& graph,
                          Passes& passes) {
  const StateLayout& layout = ownership.layout;
  const Range units = options.units;
  const bool overlaps_reductions = options.backward.overlaps;
  const Range& last_pass = options.backward.defers_weights ? passes.weights : passes.backward;
  // By the node that they go before.
  std::multimap<int64_t, Exchange> reductions;
  std::multimap<int64_t, Exchange> gathers;
  if (ownership.mesh.copies() > 1) {
    const std::map<size_t, Range> reads = find_uses(graph, layout, Storage::weight);
    for (const auto& [index, updates] : find_uses(graph, layout, Storage::gradient)) {
      const Bucket& bucket = layout.buckets()[index];
      if (!units.contains(bucket.unit) || replicas_of(ownership, bucket).size == 1) continue;
      reductions.emplace(std::max(updates.end, last_pass.begin),
                         reduce_over_replicas(graph, ownership, index));
      if (bucket.is_sharded && !layout.shards_weights())
        gathers.emplace(reads.at(index).begin, gather_from_replicas(graph, ownership, index));
    }
  }

  const std::vector<Node> kernels = graph.nodes();
  std::vector<Node> nodes;
  const auto add_pass = [&](const auto& body) {
    const int64_t begin = std::ssize(nodes);
    body();
    return Range{begin, std::ssize(nodes)};
  };
  const auto add_those_before = [&](int64_t node, const auto& exchanges, auto part) {
    for (auto [each, end] = exchanges.equal_range(node); each != end; ++each)
      nodes.emplace_back(each->second.*part);
  };
  const auto add_all = [&](const auto& exchanges, auto part) {
    for (const auto& [node, exchange] : exchanges) nodes.emplace_back(exchange.*part);
  };

  for (Range* pass : {&passes.forward, &passes.backward, &passes.weights}) {
    const bool starts_reductions = overlaps_reductions && pass == &last_pass;
    *pass = add_pass([&] {
      for (int64_t node = pass->begin; node < pass->end; ++node) {
        if (options.overlaps_all_gather) add_those_before(node, gathers, &Exchange::wait);
        if (starts_reductions) add_those_before(node, reductions, &Exchange::start);
        nodes.push_back(kernels[node]);
      }
      if (starts_reductions) add_those_before(pass->end, reductions, &Exchange::start);
    });
  }
  passes.reduce = add_pass([&] {
    if (!overlaps_reductions) add_all(reductions, &Exchange::start);
    add_all(reductions, &Exchange::wait);
    if (!units.contains(layout.parameters().front().unit)) return;
    // The replicas come first: the holders then add the same numbers, and so keep the same bits.
    const std::vector<Exchange> shared = reduce_over_holders(graph, ownership);
    for (const Exchange& exchange : shared) nodes.push_back(exchange.start);
    for (const Exchange& exchange : shared) nodes.emplace_back(exchange.wait);
  });
  passes.gather = add_pass([&] {
    add_all(gathers, &Exchange::start);
    if (!options.overlaps_all_gather) add_all(gathers, &Exchange::wait);
  });
  passes.settle = add_pass([&] { add_all(gathers, &Exchange::wait); });
  graph.replace_nodes_from(0, nodes);
}

}  // namespace kerf
