#include "worker/kernels/cuda/attention/ragged_attention.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "core/cuda/runtime.h"
#include "core/units.h"
#include "model/graph/memory_plan.h"

namespace kerf::cuda {
namespace {

constexpr int64_t kTokensASlot = 128;  // in the largest size
constexpr int64_t kLeastSlots = 4;     // unless memory is short
constexpr size_t kMostSizes = 3;

// The workspace holds the table, cuDNN's log-sum-exps, any dense gradients, and then cuDNN's own.
int64_t table_bytes(const AttentionCase& size) {
  return round_up(DocumentTable::bytes(size.sequences), kAlignment);
}
int64_t lse_bytes(const AttentionCase& size) {
  const int64_t rows = size.packs_lse ? round_up(size.ragged_tokens, 64) : size.sequences * size.seq_len;
  return round_up(rows * size.heads * size_of(DType::float32), kAlignment);
}

// With packed log-sum-exps, cuDNN keeps a float32 dk and dv for each query head, in rows as long as the
// gradients' stride times the group. Were that the stride of a merged qkv, it would take several times the
// memory.
bool has_dense_gradients(const AttentionCase& size) {
  return size.is_backward() && size.packs_lse && size.heads > size.kv_heads;
}
int64_t dense_gradient_bytes(const AttentionCase& size, int64_t stride) {
  return has_dense_gradients(size)
             ? round_up(size.ragged_tokens * stride * size_of(DType::bfloat16), kAlignment)
             : 0;
}

int64_t power_of_two_from(int64_t least) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(least)));
}

}  // namespace

// The budget is half of what the planner keeps back for workspaces. Half as much again is allowed
// where calls cannot be made smaller.
RaggedAttention::RaggedAttention(LibraryAttention& library, const cudaDeviceProp& card)
    : library_(library),
      card_major_(card.major),
      workspace_budget_(static_cast<int64_t>(card.totalGlobalMem / 64)) {}

int64_t RaggedAttention::workspace_bytes(const AttentionCase& size) {
  const AttentionStrides& rows = size.strides;
  return table_bytes(size) + lse_bytes(size) + dense_gradient_bytes(size, rows.dq) +
         dense_gradient_bytes(size, rows.dk) + dense_gradient_bytes(size, rows.dv) +
         library_.prepare(size).workspace_bytes;
}

// cuDNN's workspace grows with a call's tokens, or before Hopper with its slots times seq_len.
AttentionCase RaggedAttention::largest_size(const AttentionCase& dense) {
  AttentionCase size = dense;
  size.ragged_tokens = dense.sequences * dense.seq_len;
  size.packs_lse = card_major_ != 8;
  if (has_dense_gradients(size)) {
    size.strides.dq = size.heads * size.head_dim;
    size.strides.dk = size.kv_heads * size.head_dim;
    size.strides.dv = size.kv_heads * size.value_dim;
  }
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
  const auto refuse = [&](const std::string& reason) -> const Graphs& {
    graphs.verdict.refusal = reason;
    return graphs;
  };
  if (library_attention_version() < 91801) return refuse("before 9.18.1, its ragged gradients can be NaN");
  if (card_major_ == 12) return refuse("on this card, its ragged layout cannot take a merged qkv");
  AttentionCase size = largest_size(dense);
  if (const auto& refusal = library_.prepare(size).refusal) return refuse(*refusal);
  if (2 * workspace_bytes(size) > 3 * workspace_budget_)
    return refuse(
        fmt::format("its ragged layout would need a workspace of {}", format_bytes(workspace_bytes(size))));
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
  std::byte* free = part.lse.data + part.lse.bytes();
  std::vector<std::pair<Tensor, Tensor>> copies;
  for (const auto& [gradient, stride] :
       {std::pair{&part.dq, rows.dq}, {&part.dk, rows.dk}, {&part.dv, rows.dv}}) {
    if (!has_dense_gradients(size)) break;
    copies.emplace_back(Tensor::dense(free, gradient->dtype, gradient->rows, gradient->cols), *gradient);
    *gradient = copies.back().first;
    free += dense_gradient_bytes(size, stride);
  }
  library_.run(size, part, table, free);
  for (const auto& [from, to] : copies) copy_padded(queue, from, to);
  if (!size.is_backward()) move_lse(queue, table, ragged, LseFlow::from_library, tensors.lse);
}

}  // namespace kerf::cuda
