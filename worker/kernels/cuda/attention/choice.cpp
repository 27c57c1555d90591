#include "worker/kernels/cuda/attention/choice.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <variant>

#include "core/cuda/runtime.h"
#include "core/error.h"
#include "worker/kernels/cuda/attention/trial.h"

namespace kerf::cuda {
namespace {

constexpr int64_t kAlignedBytes = 16;
constexpr int64_t kAlignedElements = 8;

// Or the reason that the pass is none.
std::variant<AttentionCase, std::string> case_for_library(const AttentionShape& shape,
                                                          const AttentionTensors& t) {
  const int64_t heads = shape.heads.size();
  const int64_t kv_heads = shape.kv_heads().size();
  if (t.q.dtype != DType::bfloat16) return "cuDNN has no float32 backward pass";
  if (shape.dropout) return "cuDNN's dropout masks would depend on the layout";
  if (t.bias.slopes) return "cuDNN's ALiBi slopes would depend on the layout";
  if (t.bias.by_bucket) return "cuDNN would need a bias for every pair, not every bucket";
  if (shape.sweeps() > 1) return "cuDNN has no strided mask";
  if (shape.is_chunk && !shape.causal) return "cuDNN's ragged layout takes only whole documents";
  if (shape.first_query > 0 && shape.cap > 0)
    return "cuDNN's mask for capped scores needs a query for each key";
  if (shape.head_dim % kAlignedElements != 0 || shape.value_dim % kAlignedElements != 0)
    return "cuDNN needs a head size that is a multiple of 8";
  for (int64_t kv_head = 0; kv_head < kv_heads; ++kv_head) {
    if (shape.heads_of(kv_head).size() * kv_heads != heads)
      return "this rank's KV heads serve unequal numbers of query heads";
  }
  for (const Tensor& part : {t.q, t.k, t.v, t.y, t.dy, t.dq, t.dk, t.dv}) {
    if (part.stride % kAlignedElements != 0 || reinterpret_cast<uintptr_t>(part.data) % kAlignedBytes != 0)
      return "cuDNN needs rows that are aligned to 16 bytes";
  }
  return AttentionCase{.sequences = t.k.rows / shape.seq_len,
                       .seq_len = shape.seq_len,
                       .heads = heads,
                       .kv_heads = kv_heads,
                       .head_dim = shape.head_dim,
                       .value_dim = shape.value_dim,
                       .window = shape.window < shape.seq_len ? shape.window : 0,
                       .scale = shape.scale,
                       .cap = shape.cap,
                       .strides = {t.q.stride, t.k.stride, t.v.stride, t.y.stride, t.dy.stride, t.dq.stride,
                                   t.dk.stride, t.dv.stride},
                       .first_query = shape.first_query};
}

std::string describe(const AttentionCase& c) {
  const AttentionStrides& rows = c.strides;
  return fmt::format("cuDNN's attention: {}, {} and {};",
                     fmt::join(std::array{c.sequences, c.seq_len, c.heads, c.kv_heads, c.head_dim,
                                          c.value_dim, c.window, c.ragged_tokens, c.first_query, rows.q,
                                          rows.k, rows.v, rows.y, rows.dy, rows.dq, rows.dk, rows.dv},
                               " "),
                     c.scale, c.cap);
}

}  // namespace

AttentionChoice::AttentionChoice(cudaStream_t stream, const cudaDeviceProp& card, bool use_library)
    : library_(use_library ? make_library_attention(stream) : nullptr),
      ragged_(library_ ? std::make_unique<RaggedAttention>(*library_, card) : nullptr),
      why_no_library_(use_library ? "this build has no cuDNN" : "train.attention=kerf, or train.exact") {}

const LibraryAttention::Verdict& AttentionChoice::verdict_on(const AttentionShape& shape,
                                                             const AttentionCase& wanted) {
  return shape.causal ? library_->prepare(wanted) : ragged_->prepare(wanted).verdict;
}

std::optional<AttentionCase> AttentionChoice::choose(const AttentionShape& shape,
                                                     const AttentionTensors& tensors) {
  const auto own = [&](const std::string& reason) {
    choices_.insert(fmt::format("kerf's own attention ({})", reason));
    return std::nullopt;
  };
  if (shape.is_one_off) return std::nullopt;
  if (!library_) return own(why_no_library_);
  const auto found = case_for_library(shape, tensors);
  if (const auto* reason = std::get_if<std::string>(&found)) return own(*reason);
  const auto& wanted = std::get<AttentionCase>(found);
  if (const auto& refusal = verdict_on(shape, wanted).refusal)
    return own(
        fmt::format("cuDNN refuses the case's {} pass: {}", tensors.dy ? "backward" : "forward", *refusal));
  choices_.insert(fmt::format(
      "cuDNN {}attention {}", shape.causal ? "" : "ragged ",
      tensors.dy ? "(its backward pass is not deterministic; train.attention=kerf is)" : "forward"));
  return wanted;
}

int64_t AttentionChoice::workspace_bytes(const Queue& queue, const AttentionShape& shape,
                                         const AttentionTensors& tensors) {
  const auto chosen = choose(shape, tensors);
  const int64_t own = attention_workspace_bytes(queue, shape, tensors);  // which cross_check runs too
  return chosen ? std::max(own, verdict_on(shape, *chosen).workspace_bytes) : own;
}

void AttentionChoice::cross_check(Device& device, const Queue& queue, const AttentionShape& shape,
                                  const AttentionTensors& like, const DiskCache& passed) {
  AttentionTensors forward = like;
  forward.dy = forward.dq = forward.dk = forward.dv = {};
  const std::array chosen{choose(shape, forward), like.dy ? choose(shape, like) : std::nullopt};
  std::string key;
  std::set<int64_t> documents;  // as many as bring out each graph with empty slots, and then several calls
  for (const std::optional<AttentionCase>& pass : chosen) {
    if (!pass) continue;
    key += describe(*pass);
    if (shape.causal) continue;
    const std::vector<AttentionCase>& sizes = ragged_->prepare(*pass).sizes;
    for (const AttentionCase& size : sizes) {
      key += describe(size);
      documents.insert(size.sequences / 2 + 1);
    }
    documents.insert(sizes.front().sequences + 2);
  }
  if (key.empty() || !checked_.insert(key).second || passed.find(key)) return;
  // In training, the results and the workspace hold what earlier kernels left there.
  const auto spoil = [&](void* memory, int64_t bytes) {
    check(cudaMemsetAsync(memory, 0xff, bytes, queue.stream), "to fill memory");
  };
  const auto differing = find_disagreement(
      device, shape, like, documents, spoil,
      [&](const AttentionTensors& tensors) { run_as(std::nullopt, queue, shape, tensors); },
      [&](const AttentionTensors& tensors) {
        spoil(queue.workspace, workspace_bytes(queue, shape, tensors));
        run_as(chosen.at(tensors.dy ? 1 : 0), queue, shape, tensors);
      });
  if (!differing) return passed.keep(key, "passed");
  throw Error(
      "cuDNN's attention and kerf's own disagree in {} on this GPU, so one of them is wrong; "
      "deploy/gpu-check.sh shows which, and train.attention=kerf does without cuDNN",
      *differing);
}

void AttentionChoice::run(const Queue& queue, const AttentionShape& shape, const AttentionTensors& tensors) {
  run_as(choose(shape, tensors), queue, shape, tensors);
}

void AttentionChoice::run_as(const std::optional<AttentionCase>& chosen, const Queue& queue,
                             const AttentionShape& shape, const AttentionTensors& tensors) {
  if (!chosen) return (tensors.dy ? attention_grad : attention)(queue, shape, tensors);
  if (shape.causal) return library_->run(*chosen, tensors, {}, queue.workspace);
  ensure(!tensors.document_edges.empty(), "attention was not told of its documents");
  ragged_->run(queue, *chosen, tensors);
}

std::string AttentionChoice::description() const {
  return fmt::to_string(fmt::join(choices_, ", "));
}

}  // namespace kerf::cuda
