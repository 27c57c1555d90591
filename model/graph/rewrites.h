#pragma once

#include <vector>

#include "model/graph/graph.h"

// Changes to a backward pass that change when its work is done, and no bit of its results.
namespace kerf {

enum class Recomputation : uint8_t {
  none,
  selective,  // what costs no matmul, and comes from values that are kept anyway: norms, activations,
              // all-gathers
  full,       // all of each layer, from its input
};

// Activation checkpointing: repeats forward nodes just before the backward pass first needs their results,
// which then need not be kept. With `overlaps`, a repeated all-gather runs behind the matmul before it.
std::vector<Node> with_recomputation(const Graph& graph, size_t first_backward_node,
                                     const std::vector<ValueId>& inputs, Recomputation recomputation,
                                     bool overlaps);

// Moves the matrices' gradients to the end, in their order, and returns how many there are.
int64_t defer_weight_gradients(std::vector<Node>& backward);

// Starts each exchange before the matrix gradient that comes just before it, which then hides it. With
// `uses_all`, so do all the others since the exchange before, whose operands must then be kept for longer.
void hide_exchanges(std::vector<Node>& backward, bool uses_all);

}  // namespace kerf
