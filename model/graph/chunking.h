#pragma once

#include <limits>
#include <vector>

#include "model/graph/memory_plan.h"

// Hides tensor parallelism's forward collectives. Around each, the nodes that take a token at a time run on a
// chunk of the tokens at a time, so that one chunk travels while the next is multiplied:
//
//   out 0, start 0, out 1, start 1, wait 0, norm 0, up 0, wait 1, norm 1, up 1
namespace kerf {

inline constexpr Range kEveryToken{0, std::numeric_limits<int64_t>::max()};

// A node, on some of a micro-batch's tokens.
struct Task {
  int64_t node = 0;
  int chunk = 0;
  Range tokens = kEveryToken;
};

// Runs of nodes, in order: each from the matmul before a collective to the matmul after it, if there is one.
std::vector<Range> find_chunked_runs(const Graph& graph, const Passes& passes);

// All the graph's nodes, in the order that they run. Without `overlaps`, each chunk goes through a whole run.
std::vector<Task> list_tasks(const Graph& graph, std::span<const Range> chunked, int chunks, bool overlaps);

}  // namespace kerf
