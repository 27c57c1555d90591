#include "worker/kernels/cuda/ragged_attention.h"

#include <algorithm>
#include <bit>

#include "core/cuda/runtime.h"
#include "model/graph/memory_plan.h"

namespace kerf::cuda {
namespace {

constexpr int64_t kTokensASlot = 128;  // in the largest size
constexpr int64_t kLeastSlots = 4;     // unless memory is short
constexpr size_t kMostSizes = 3;

// The workspace holds the table, then cuDNN's log-sum-exps, and then cuDNN's own.
int64_t table_bytes(const AttentionCase& size) {
  return round_up(DocumentTable::bytes(size.sequences), kAlignment);
}
int64_t lse_bytes(const AttentionCase& size) {
  const int64_t rows = size.packs_lse ? round_up(size.ragged_tokens, 64) : size.sequences * size.seq_len;
  return round_up(rows * size.heads * size_of(DType::float32), kAlignment);
}

int64_t power_of_two_from(int64_t least) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(least)));
}

}  // namespace

// The budget is half of what the planner keeps back for workspaces.
RaggedAttention::RaggedAttention(LibraryAttention& library, const cudaDeviceProp& card)
    : library_(library),
      packs_lse_(card.major != 8 && card.major != 12),
      workspace_budget_(static_cast<int64_t>(card.totalGlobalMem / 64)) {}

int64_t RaggedAttention::workspace_bytes(const AttentionCase& size) {
  return table_bytes(size) + lse_bytes(size) + library_.prepare(size).workspace_bytes;
}

// cuDNN's workspace grows with a call's tokens, or before Hopper with its slots times seq_len.
AttentionCase RaggedAttention::largest_size(const AttentionCase& dense) {
  AttentionCase size = dense;
  size.ragged_tokens = dense.sequences * dense.seq_len;
  size.packs_lse = packs_lse_;
  size.sequences =
      std::clamp(power_of_two_from(size.ragged_tokens / kTokensASlot), kLeastSlots, kMostDocumentSlots);
  while (!library_.prepare(size).refusal && workspace_bytes(size) > workspace_budget_) {
    const int64_t divisor = power_of_two_from(ceil_div(workspace_bytes(size), workspace_budget_));
    AttentionCase smaller = size;
    smaller.sequences = std::max<int64_t>(1, size.sequences / divisor);
    smaller.ragged_tokens = std::max(size.seq_len, size.ragged_tokens / divisor);
    if (library_.prepare(smaller).refusal || 4 * workspace_bytes(smaller) > 3 * workspace_bytes(size)) break;
    size = smaller;
  }
  return size;
}

const RaggedAttention::Graphs& RaggedAttention::prepare(const AttentionCase& dense) {
  AttentionCase key = dense;
  key.sequences = 0;
  const auto [entry, is_new] = graphs_.try_emplace(key);
  Graphs& graphs = entry->second;
  if (!is_new) return graphs;
  AttentionCase size = largest_size(dense);
  graphs.verdict.refusal = library_.prepare(size).refusal;
  while (!library_.prepare(size).refusal) {
    graphs.sizes.push_back(size);
    graphs.verdict.workspace_bytes = std::max(graphs.verdict.workspace_bytes, workspace_bytes(size));
    size.sequences /= 2;
    if (graphs.sizes.size() == kMostSizes || size.sequences < kLeastSlots) break;
  }
  return graphs;
}

void RaggedAttention::run(const Queue& queue, const AttentionCase& dense, const AttentionTensors& tensors) {
  const std::vector<AttentionCase>& sizes = prepare(dense).sizes;
  for (std::span<const int32_t> edges = tensors.document_edges; edges.size() > 1;) {
    const int64_t within_tokens =
        std::ranges::upper_bound(edges, edges.front() + sizes.front().ragged_tokens) - edges.begin() - 1;
    const int64_t documents = std::min(within_tokens, sizes.front().sequences);
    const auto will_do = [&](const AttentionCase& size) { return size.sequences >= documents; };
    call(queue, *std::find_if(sizes.rbegin(), sizes.rend(), will_do), tensors, edges.first(documents + 1));
    edges = edges.subspan(documents);
  }
}

// To cuDNN, the call's documents are all that there is.
void RaggedAttention::call(const Queue& queue, const AttentionCase& size, const AttentionTensors& tensors,
                           std::span<const int32_t> edges) {
  const AttentionStrides& rows = size.strides;
  const DocumentTable table{reinterpret_cast<int64_t*>(queue.workspace), size.sequences};
  fill_document_table(queue, edges,
                      {rows.q, rows.k, rows.v, rows.y, size.heads, rows.dy, rows.dq, rows.dk, rows.dv, 1},
                      table);

  AttentionTensors part = tensors;
  for (Tensor* tensor : {&part.q, &part.k, &part.v, &part.y, &part.dy, &part.dq, &part.dk, &part.dv}) {
    if (*tensor) *tensor = tensor->row_slice({edges.front(), edges.back()});
  }
  part.lse = Tensor::dense(queue.workspace + table_bytes(size), DType::float32, 1,
                           lse_bytes(size) / size_of(DType::float32));
  const RaggedLse ragged{part.lse.row(0), size.packs_lse, size.seq_len, edges.front(), std::ssize(edges) - 1};
  if (size.is_backward()) {
    // Whole tiles may be read before they are masked, and the workspace may hold NaNs.
    check(cudaMemsetAsync(part.lse.data, 0, part.lse.bytes(), queue.stream), "to clear memory");
    move_lse(queue, table, ragged, LseFlow::to_library, tensors.lse);
  }
  library_.run(size, part, table, part.lse.data + part.lse.bytes());
  if (!size.is_backward()) move_lse(queue, table, ragged, LseFlow::from_library, tensors.lse);
}

}  // namespace kerf::cuda
