#pragma once

#include <map>
#include <vector>

#include "model/graph/graph.h"

namespace kerf {

// The placement of a value's gradient: copies that feed different work each get a term of it, and each term
// of a sum gets the whole of it.
Placement gradient_placement(Placement placement);

// sum = x + term, exactly if that is wide. Either may be absent.
Kernel sum_of(const Graph& graph, ValueId x, ValueId term, ValueId sum, Grid grid = Grid::gradients);

// The gradient of each activation so far, while backward rules add their nodes to a graph.
class Gradients {
 public:
  explicit Gradients(Graph& graph) : graph_(graph) {}

  Graph& graph() const { return graph_; }

  // New memory for a gradient of x. The first that a part from split_columns gets is its place.
  ValueId buffer_for(ValueId x);
  // The same for a term of which tensor or expert ranks each have some leaves. It is wide in an exact graph.
  ValueId terms_for(ValueId x);
  // Where a part's gradient must end up: the matching columns of one buffer for the whole.
  ValueId place_of(ValueId part);
  // Counts a term towards x's gradient, unless x requires none. Then the rule that made x never runs.
  void add(ValueId x, ValueId term);
  // Hands over x's gradient so far, or kNoValue. A kernel that can add to it on the way puts the sum back.
  // A wide one is settled first: see collectives.h.
  ValueId take(ValueId x);
  // The same, but as it is.
  ValueId take_terms(ValueId x);

  // Runs the graph's rules. Afterwards only `inputs` may have a gradient that no rule took.
  void derive(const std::vector<ValueId>& inputs);

 private:
  Graph& graph_;
  std::map<ValueId, ValueId> gradient_;
  std::map<ValueId, ValueId> joined_;  // the buffer for a value that was split
  std::map<ValueId, ValueId> places_;
};

struct ColumnPart {
  int64_t width = 0;
  // Every tensor rank has these very columns of a split value, so the part is shared.
  bool is_copied = false;
};

// Views of consecutive columns of x. The gradient of one that feeds a single op is written in place, with no
// copy.
std::vector<ValueId> split_columns(Graph& graph, ValueId x, const std::vector<ColumnPart>& wanted);

}  // namespace kerf
