#pragma once

#include <string>
#include <vector>

#include "model/graph/chunking.h"
#include "model/graph/graph.h"
#include "model/graph/memory_plan.h"
#include "model/graph/rewrites.h"

namespace kerf {

// A graph that is ready to run. Workers load it; the planner only reads its costs and sizes.
struct Program : Passes {
  Graph graph;
  Ports ports;
  MemoryPlan memory;
  std::vector<Task> tasks;

  Cost cost(Range nodes) const;
  // Of one or more passes.
  std::span<const Task> tasks_of(Range nodes) const;
};

struct BackwardOptions {
  Recomputation recomputation = Recomputation::none;
  bool defers_weights = false;  // to a pass of their own
  bool overlaps = true;         // collectives with matmuls
};

// Derives the backward pass of a graph that trains, and plans the memory. In between, `extend` may add nodes.
Program compile(Graph graph, std::vector<ValueId> inputs, std::vector<ValueId> outputs,
                const BackwardOptions& options = {}, const std::function<void(Graph&, Passes&)>& extend = {},
                int tensor_chunks = 1);

// A line a node, with each result's shape, placement and memory.
std::string to_string(const Program& program);

}  // namespace kerf
