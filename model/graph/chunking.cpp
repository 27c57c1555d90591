#include "model/graph/chunking.h"

namespace kerf {
namespace {

class RunFinder {
 public:
  RunFinder(const Graph& graph, Range pass) : graph_(graph), free_(pass) {}

  void add_runs(std::vector<Range>& runs) {
    for (int64_t node = free_.begin; node < free_.end; node = std::max(node + 1, free_.begin)) {
      if (!is_awaited_at_once<StartAllReduce, StartReduceScatter>(node)) continue;
      int64_t first = node - 1;
      while (joins<Add, AddExactly>(first)) --first;
      if (!is_matmul_of_all_tokens(first)) continue;
      // An adapter's nodes lie between the large matmul and the one that adds to its result.
      const ValueId result = graph_.root(linear_at(first).y);
      while (joins<Linear, Add>(first - 1) && !writes(first, result)) --first;
      int64_t end = node + 2;
      while (joins<RoundSum, Add, Norm>(end) || is_awaited_at_once<StartAllGather>(end))
        end += joins<RoundSum, Add, Norm>(end) ? 1 : 2;
      free_.begin = end + (is_matmul_of_all_tokens(end) ? 1 : 0);
      runs.push_back({first, free_.begin});
    }
  }

 private:
  template <class... Ops>
  bool is(int64_t node) const {
    return free_.contains(node) && is_one_of<Ops...>(graph_.nodes()[node]);
  }

  template <class... Starts>
  bool is_awaited_at_once(int64_t node) const {
    if (!is<Starts...>(node) || !is<Wait>(node + 1)) return false;
    const Node& start = graph_.nodes()[node];
    return peers_of(start).value_or(Peers{}).axis == Axis::tensor &&
           operands_of(start).back().id == std::get<Wait>(graph_.nodes()[node + 1]).out;
  }

  // So do the nodes that only move weights and gradients.
  template <class... Ops>
  bool joins(int64_t node) const {
    if (!free_.contains(node)) return false;
    const Node& candidate = graph_.nodes()[node];
    return !tokens_of(candidate, graph_) ||
           (is<Ops...>(node) && graph_.values()[operands_of(candidate).back().id].per_token);
  }

  const Linear& linear_at(int64_t node) const {
    return std::get<Linear>(std::get<Kernel>(graph_.nodes()[node]));
  }
  bool writes(int64_t node, ValueId result) const {
    return is<Linear>(node) && !linear_at(node).accumulates && graph_.root(linear_at(node).y) == result;
  }

  bool is_matmul_of_all_tokens(int64_t node) const {
    return is<Linear>(node) && tokens_of(graph_.nodes()[node], graph_) == Range{0, graph_.tokens()};
  }

  const Graph& graph_;
  Range free_;  // the nodes of the pass that come after the latest run
};

// Each chunk goes as far as the next wait, and then the next chunk has its turn.
void add_chunked_tasks(const Graph& graph, Range run, int chunks, bool overlaps, std::vector<Task>& tasks) {
  const auto has_tokens = [&](int64_t node) { return tokens_of(graph.nodes()[node], graph).has_value(); };
  for (int64_t begin = run.begin, end = begin + 1; begin < run.end; begin = end++) {
    while (end < run.end && !(overlaps && is_one_of<Wait>(graph.nodes()[end]) && has_tokens(end))) ++end;
    for (int chunk = 0; chunk < chunks; ++chunk) {
      for (int64_t node = begin; node < end; ++node) {
        if (has_tokens(node)) {
          tasks.push_back({node, chunk, share(graph.tokens(), chunks, chunk)});
        } else if (chunk == 0) {
          tasks.push_back({node});
        }
      }
    }
  }
}

}  // namespace

std::vector<Range> find_chunked_runs(const Graph& graph, const Passes& passes) {
  std::vector<Range> runs;
  // The backward pass has them where it recomputes.
  for (const Range pass : {passes.forward, passes.backward}) RunFinder(graph, pass).add_runs(runs);
  return runs;
}

std::vector<Task> list_tasks(const Graph& graph, std::span<const Range> chunked, int chunks, bool overlaps) {
  std::vector<Task> tasks;
  int64_t node = 0;
  for (const Range run : chunked) {
    for (; node < run.begin; ++node) tasks.push_back({node});
    add_chunked_tasks(graph, run, chunks, overlaps, tasks);
    node = run.end;
  }
  for (; node < std::ssize(graph.nodes()); ++node) tasks.push_back({node});
  return tasks;
}

}  // namespace kerf
