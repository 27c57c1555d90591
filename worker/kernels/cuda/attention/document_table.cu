#include "worker/kernels/cuda/attention/document_table.h"
#include "worker/kernels/cuda/packs.cuh"

namespace kerf::cuda {
namespace {

struct TableInput {
  int32_t edges[kMostDocumentSlots + 1];
  int64_t strides[DocumentTable::kRows];
};

// One block.
__global__ void document_table_kernel(TableInput input, DocumentTable table, int32_t* lengths) {
  for (int64_t slot = threadIdx.x; slot <= table.slots; slot += blockDim.x) {
    each<DocumentTable::kRows>(
        [&](int row) { table.offsets(row)[slot] = input.edges[slot] * input.strides[row]; });
    if (slot < table.slots) lengths[slot] = input.edges[slot + 1] - input.edges[slot];
  }
}

// A block a document and a head.
__global__ void move_lse_kernel(const int64_t* edges, RaggedLse ragged, LseFlow flow, float* lse) {
  const int64_t heads = gridDim.y;
  const int64_t head = blockIdx.y;
  const int64_t begin = edges[blockIdx.x];
  const int64_t length = edges[blockIdx.x + 1] - begin;
  const int64_t token = ragged.first_token + begin;
  float* ours = lse + (token / ragged.seq_len * heads + head) * ragged.seq_len + token % ragged.seq_len;
  for (int64_t place = threadIdx.x; place < length; place += blockDim.x) {
    float& theirs = ragged.data[ragged.is_packed ? (begin + place) * heads + head
                                                 : (blockIdx.x * heads + head) * ragged.seq_len + place];
    if (flow == LseFlow::to_library) {
      theirs = ours[place];
    } else {
      ours[place] = theirs;
    }
  }
}

}  // namespace

void fill_document_table(const Queue& queue, std::span<const int32_t> edges,
                         const DocumentTable::Strides& strides, const DocumentTable& table) {
  TableInput input{};
  for (int64_t slot = 0; slot <= table.slots; ++slot)
    input.edges[slot] = edges[std::min(slot, std::ssize(edges) - 1)] - edges.front();
  std::ranges::copy(strides, input.strides);
  launch("to launch document_table", document_table_kernel, blocks(1), threads_for(kPack * table.slots), 0,
         queue, input, table, table.lengths());
}

void move_lse(const Queue& queue, const DocumentTable& table, const RaggedLse& ragged, LseFlow flow,
              const Tensor& lse) {
  launch("to launch move_lse", move_lse_kernel, blocks(ragged.documents, lse.cols),
         threads_for(ragged.seq_len), 0, queue, table.offsets(DocumentTable::kToken), ragged, flow,
         lse.row(0));
}

}  // namespace kerf::cuda
