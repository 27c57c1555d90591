#pragma once

#include "model/graph/graph.h"

// The scratch memory of the CPU's kernels, which the device reserves and the planner counts. It is all sized
// in floats, and for any instruction set.
namespace kerf::cpu {

// Attention meets a block of queries with a tile of keys at a time.
inline constexpr int64_t kBlockQueries = 64;
inline constexpr int64_t kTileKeys = 96;
inline constexpr int64_t kWidestPanel = 32;

// The gradients of gains and biases are summed within blocks of this many tokens, and then over the blocks.
inline constexpr int64_t kSummedTokens = 32;

// Each thread's packed factors and partial sums of a float32 matmul.
inline constexpr int64_t kMatmulThreadFloats = 804'928;

// The most slots that a grouped matmul in bfloat16 takes at a time.
inline constexpr int64_t kMostExpertRows = 512;

// Each thread's tiles.
int64_t forward_block_floats(const AttentionShape& shape);
int64_t backward_block_floats(const AttentionShape& shape, int64_t buckets);

// A KV head's gradient is a sum over queries, so one worker takes the whole head. Where that would leave
// threads idle, several take turns at its query blocks, each with sums of its own.
int64_t workers_a_head(int64_t heads, int64_t threads);

// Enough for any node, on a full micro-batch or any shorter one.
int64_t workspace_floats(const Graph& graph, int64_t threads);

}  // namespace kerf::cpu
