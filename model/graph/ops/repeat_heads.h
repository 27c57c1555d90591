#pragma once

#include "model/graph/ops/attention.h"

namespace kerf {

// Gives each of a rank's query heads a copy of its KV head in x, so that each is a leaf of that one's
// gradient. Where tensor ranks have copies of a KV head, the first gets all of its gradient. `all_heads` are
// the model's.
ValueId repeat_heads(Graph& graph, ValueId x, const AttentionShape& shape, int64_t all_heads);

}  // namespace kerf
