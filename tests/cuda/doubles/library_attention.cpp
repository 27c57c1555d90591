#include "worker/kernels/cuda/attention/library_attention.h"

#include <cstring>
#include <map>

#include "tests/cuda/doubles/ragged_attention.h"
#include "tests/cuda/doubles/streams.h"

namespace kerf::cuda {
namespace {

// The values of KERF_DOUBLE_WRONG_CUDNN.
constexpr int64_t kKeysAsValues = 1;
constexpr int64_t kNoCap = 2;
constexpr int64_t kLongWindow = 3;
constexpr int64_t kShortDocuments = 4;  // only in the smallest ragged graph
constexpr int64_t kSkippedLoneTokens = 5;

// Stands where cuDNN would, to check what it is told: like cuDNN, it knows the tensors only by their first
// addresses and the case. Without documents, the arithmetic is that of our own kernels.
class LibraryDouble final : public LibraryAttention {
 public:
  explicit LibraryDouble(cudaStream_t stream) : stream_(stream) {}

  const Verdict& prepare(const AttentionCase& wanted) override {
    Verdict& verdict = cases_[wanted];
    // As on an A100, where 192 and 128 have a forward pass only.
    if (wanted.value_dim > 128 || wanted.head_dim > (wanted.is_backward() ? 128 : 192))
      verdict.refusal = "the head is too wide";
    verdict.workspace_bytes =
        (int64_t{40} << 20) / wanted.sequences + (int64_t{32} << 20);  // a short batch needs more
    if (wanted.ragged_tokens > 0) {
      // As the frontend sizes its float32 dq, and dk and dv for each query head.
      const AttentionStrides& rows = wanted.strides;
      const int64_t group = wanted.heads / wanted.kv_heads;
      const int64_t floats =
          wanted.packs_lse ? wanted.ragged_tokens * (rows.dq + (group > 1 ? group * (rows.dk + rows.dv) : 0))
                           : wanted.sequences * wanted.seq_len * 256;
      verdict.workspace_bytes = 256 + 4 * floats;
    }
    return verdict;
  }

  void run(const AttentionCase& c, const AttentionTensors& t, const DocumentTable& table,
           std::byte* workspace) override {
    doubles::require(!cases_.at(c).refusal, "cuDNN was given a case that it refused");
    doubles::require_device_memory(workspace, cases_.at(c).workspace_bytes);
    doubles::require(c.is_backward() == static_cast<bool>(t.dy), "cuDNN was given the other pass's tensors");
    const int64_t fault = doubles::setting("KERF_DOUBLE_WRONG_CUDNN", 0);
    if (c.ragged_tokens > 0) {
      doubles::count("ragged calls with " + std::to_string(c.sequences) + " slots");
      return doubles::enqueue(stream_, [=, bytes = cases_.at(c).workspace_bytes] {
        std::memset(workspace, 0xff, bytes);
        doubles::attend_ragged(c, t, table,
                               {fault == kShortDocuments && c.sequences == 4, fault == kSkippedLoneTokens});
        return true;
      });
    }
    const auto at = [&](const Tensor& start, int64_t cols, int64_t stride, int64_t first = 0) {
      doubles::require(reinterpret_cast<uintptr_t>(start.data) % 16 == 0 && stride % 8 == 0,
                       "cuDNN needs 16-byte alignment");
      return Tensor{start.data, DType::bfloat16, c.sequences * (c.seq_len - first), cols, stride};
    };
    const int64_t queries = c.heads * c.head_dim, keys = c.kv_heads * c.head_dim;
    const int64_t values = c.kv_heads * c.value_dim, outputs = c.heads * c.value_dim;
    const AttentionStrides& rows = c.strides;
    (t.dy ? attention_grad : attention)(
        {stream_, workspace, doubles::kSharedBytes,
         static_cast<int>(doubles::setting("KERF_DOUBLE_SMS", 108))},
        {.seq_len = c.seq_len,
         .head_dim = c.head_dim,
         .value_dim = c.value_dim,
         .heads = {0, c.heads},
         .group = c.heads / c.kv_heads,
         .scale = c.scale,
         .cap = fault == kNoCap ? 0 : c.cap,
         .window = fault == kLongWindow ? c.window + 1 : c.window,
         .first_query = c.first_query},
        {at(t.q, queries, rows.q, c.first_query), at(t.k, keys, rows.k),
         at(t.dy && fault == kKeysAsValues ? t.k : t.v, values, rows.v), t.visible_keys,
         at(t.y, outputs, rows.y, c.first_query), t.lse, at(t.dy, outputs, rows.dy, c.first_query),
         at(t.dq, queries, rows.dq, c.first_query), at(t.dk, keys, rows.dk), at(t.dv, values, rows.dv)});
  }

 private:
  cudaStream_t stream_;
  std::map<AttentionCase, Verdict> cases_;
};

}  // namespace

std::unique_ptr<LibraryAttention> make_library_attention(cudaStream_t stream) {
  return std::make_unique<LibraryDouble>(stream);
}

size_t library_attention_version() {
  return doubles::setting("KERF_DOUBLE_CUDNN_VERSION", 91900);
}

}  // namespace kerf::cuda
