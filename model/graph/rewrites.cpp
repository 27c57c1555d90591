#include "model/graph/rewrites.h"

#include <algorithm>
#include <functional>
#include <map>
#include <set>

namespace kerf {
namespace {

bool may_be_deferred(const Node& node) {
  const auto* grouped = std::get_if<GroupedMatmul>(std::get_if<Kernel>(&node));
  return grouped != nullptr ? grouped->may_be_deferred : is_one_of<LinearWeightGrad>(node);
}

class Replay {
 public:
  Replay(const Graph& graph, size_t first_backward_node, const std::vector<ValueId>& inputs,
         Recomputation recomputation)
      : graph_(graph), recomputation_(recomputation), available_(inputs.begin(), inputs.end()) {
    for (size_t index = 0; index < graph.nodes().size(); ++index) {
      for (const Operand& operand : operands_of(graph.nodes()[index])) {
        const ValueId root = graph.root(operand.id);
        if (graph.values()[root].storage != Storage::activation) continue;
        if (index >= first_backward_node) {
          available_.insert(root);
        } else if (operand.access == Access::write || operand.access == Access::update) {
          makers_[root].push_back(index);
        }
      }
    }
  }

  // Appends the repeats that `node` needs, and that have not been made yet, in the forward pass's order.
  void prepare(const Node& node, std::vector<Node>& nodes) {
    std::set<size_t> due;
    find_due(node, due);
    for (const size_t maker : due) nodes.push_back(repeat_of(maker));
  }

 private:
  void find_due(const Node& node, std::set<size_t>& due) {
    for (const ValueId root : reads_of(node)) {
      if (!is_repeatable(root)) continue;
      for (const size_t maker : makers_.at(root)) {
        if (!repeated_.insert(maker).second) continue;
        due.insert(maker);
        find_due(repeat_of(maker), due);
      }
    }
  }

  std::vector<ValueId> reads_of(const Node& node) const {
    std::vector<ValueId> roots;
    for (const Operand& operand : operands_of(node)) {
      if (operand.access == Access::read) roots.push_back(graph_.root(operand.id));
    }
    return roots;
  }

  // A norm's backward pass keeps its input, so selective recomputation need not add that up again.
  Node repeat_of(size_t index) const {
    Node node = graph_.nodes()[index];
    Norm* norm = std::get_if<Norm>(std::get_if<Kernel>(&node));
    if (norm != nullptr && recomputation_ == Recomputation::selective) norm->terms.reset();
    return node;
  }

  bool is_repeatable(ValueId root) const {
    const auto found = makers_.find(root);
    if (found == makers_.end()) return false;
    const size_t maker = found->second.front();
    if (recomputation_ == Recomputation::full) {
      const auto node = static_cast<int64_t>(maker);
      const auto layer = std::ranges::partition_point(
          graph_.layers(), [&](const Graph::Layer& each) { return each.nodes.end <= node; });
      return layer != graph_.layers().end() && layer->nodes.contains(node) &&
             graph_.root(layer->output) != root;
    }
    const Node repeat = repeat_of(maker);
    const Norm* norm = std::get_if<Norm>(std::get_if<Kernel>(&repeat));
    if (norm != nullptr ? norm->y != root
                        : !is_one_of<Activate, Rope, JoinHeads, StartAllGather, StartAllToAll>(repeat))
      return false;
    // Of the experts' exchanges, only a dispatch has a result that is large and cheap.
    const auto* exchange = std::get_if<StartAllToAll>(&repeat);
    if (peers_of(repeat).value_or(Peers{}).axis == Axis::expert &&
        (exchange == nullptr || exchange->combines))
      return false;
    return std::ranges::all_of(reads_of(repeat), [&](ValueId input) {
      const Value& value = graph_.values()[input];
      return value.storage != Storage::activation || value.cols == 1 || available_.contains(input) ||
             is_repeatable(input);
    });
  }

  const Graph& graph_;
  Recomputation recomputation_;
  std::set<ValueId> available_;                    // to the backward pass in any case
  std::map<ValueId, std::vector<size_t>> makers_;  // forward nodes, by the activation that they write
  std::set<size_t> repeated_;
};

}  // namespace

std::vector<Node> with_recomputation(const Graph& graph, size_t first_backward_node,
                                     const std::vector<ValueId>& inputs, Recomputation recomputation,
                                     bool overlaps) {
  const auto backward = std::span(graph.nodes()).subspan(first_backward_node);
  if (recomputation == Recomputation::none) return {backward.begin(), backward.end()};
  Replay replay(graph, first_backward_node, inputs, recomputation);
  std::vector<Node> nodes;
  for (const Node& node : backward) {
    const auto before = std::ssize(nodes);
    replay.prepare(node, nodes);
    const bool ends_waiting = std::ssize(nodes) > before && is_one_of<Wait>(nodes.back());
    if (overlaps && ends_waiting && before > 0 && is_one_of<LinearInputGrad>(nodes[before - 1])) {
      std::rotate(nodes.begin() + before - 1, nodes.begin() + before, nodes.end() - 1);
    }
    nodes.push_back(node);
  }
  return nodes;
}

int64_t defer_weight_gradients(std::vector<Node>& backward) {
  return std::ssize(std::ranges::stable_partition(backward, std::not_fn(may_be_deferred)));
}

void hide_exchanges(std::vector<Node>& backward, bool uses_all) {
  const auto stays = std::not_fn(may_be_deferred);
  auto unused = backward.begin();
  for (auto node = backward.begin(); node != backward.end(); ++node) {
    if (!is_one_of<StartAllReduce, StartReduceScatter>(*node) ||
        peers_of(*node).value_or(Peers{}).axis != Axis::tensor)
      continue;
    std::stable_partition(uses_all || node == unused ? unused : node - 1, node + 1, stays);
    unused = node + 1;
  }
}

}  // namespace kerf
