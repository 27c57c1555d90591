// The only file that includes cuDNN's frontend, which is slow to compile.
#include <cudnn_frontend.h>

#include <functional>
#include <map>
#include <unordered_map>

#include "core/cuda/runtime.h"
#include "core/error.h"
#include "worker/kernels/cuda/attention/library_attention.h"

namespace kerf::cuda {
namespace {

namespace fe = cudnn_frontend;
using GraphPointer = std::shared_ptr<fe::graph::Graph>;
using Attributes = std::shared_ptr<fe::graph::Tensor_attributes>;

// A tensor's number in the graph follows from its row in the table.
using Uid = DocumentTable::Row;
using enum DocumentTable::Row;

constexpr int64_t data_id(Uid uid) {
  return 1 + uid;
}
constexpr int64_t offsets_id(Uid uid) {
  return 1 + kRows + uid;
}
constexpr int64_t kQueryLengthsId = 1 + 2 * kRows;
constexpr int64_t kKeyLengthsId = kQueryLengthsId + 1;

bool has_offsets(Uid uid, const AttentionCase& c) {
  return c.ragged_tokens > 0 && (uid != kLse || c.packs_lse);
}

Attributes column(fe::graph::Graph& graph, int64_t id, int64_t size, fe::DataType_t type) {
  return graph.tensor(fe::graph::Tensor_attributes()
                          .set_uid(id)
                          .set_name(std::to_string(id))
                          .set_dim({size, 1, 1, 1})
                          .set_stride({1, 1, 1, 1})
                          .set_data_type(type));
}

// Dimensions are [sequence, head, token, element], and strides give them our order.
void describe(fe::graph::Graph& graph, fe::graph::Tensor_attributes& tensor, Uid uid,
              const AttentionCase& c) {
  tensor.set_uid(data_id(uid)).set_name(std::to_string(data_id(uid)));
  if (has_offsets(uid, c))
    tensor.set_ragged_offset(column(graph, offsets_id(uid), c.sequences + 1, fe::DataType_t::INT64));
  const int64_t queries = c.seq_len - c.first_query;
  if (uid == kLse) {
    tensor.set_data_type(fe::DataType_t::FLOAT)
        .set_dim({c.sequences, c.heads, queries, 1})
        .set_stride({c.heads * queries, c.packs_lse ? 1 : queries, c.packs_lse ? c.heads : 1, 1});
    return;
  }
  const auto by_heads = [&](int64_t heads, int64_t size, int64_t row) {
    const int64_t tokens = uid == kK || uid == kV || uid == kDk || uid == kDv ? c.seq_len : queries;
    tensor.set_dim({c.sequences, heads, tokens, size}).set_stride({tokens * row, size, row, 1});
  };
  const AttentionStrides& rows = c.strides;
  if (uid == kQ || uid == kDq) by_heads(c.heads, c.head_dim, uid == kQ ? rows.q : rows.dq);
  if (uid == kK || uid == kDk) by_heads(c.kv_heads, c.head_dim, uid == kK ? rows.k : rows.dk);
  if (uid == kV || uid == kDv) by_heads(c.kv_heads, c.value_dim, uid == kV ? rows.v : rows.dv);
  if (uid == kY || uid == kDy) by_heads(c.heads, c.value_dim, uid == kY ? rows.y : rows.dy);
}

Attributes combine(const GraphPointer& graph, const Attributes& a, fe::PointwiseMode_t mode,
                   const Attributes& b) {
  return graph->pointwise(a, b, fe::graph::Pointwise_attributes().set_mode(mode));
}

// Of each slot's document. Null unless the layout is ragged.
struct Lengths {
  Attributes queries, keys;
};

// cuDNN calls a score modifier on the scaled dot products, and its derivative on the scores' gradient, before
// the scale. A modifier turns off the built-in masks, so this one ends with the subgraphs that they would
// have made.
class CappedScores {
 public:
  CappedScores(float cap, std::optional<int64_t> window, Lengths lengths)
      : cap_(cap), window_(window), lengths_(std::move(lengths)) {}

  Attributes forward(const GraphPointer& graph, const Attributes& products) {
    const auto times = [&](const Attributes& x, float factor) {
      return combine(graph, x, fe::PointwiseMode_t::MUL,
                     std::make_shared<fe::graph::Tensor_attributes>(factor));
    };
    bent_ = graph->pointwise(times(products, 1 / cap_),
                             fe::graph::Pointwise_attributes().set_mode(fe::PointwiseMode_t::TANH_FWD));
    namespace masks = fe::graph::attn::score_modifiers;
    Attributes scores = times(bent_, cap_);
    if (lengths_.queries) scores = masks::padding_mask(graph, scores, lengths_.keys, lengths_.queries);
    return masks::sliding_window_mask(graph, scores, fe::DiagonalAlignment_t::TOP_LEFT, window_, 0, 0, 0,
                                      nullptr, nullptr);
  }

  // g (1 - tanh^2), in the form that cuDNN also takes before Hopper.
  Attributes backward(const GraphPointer& graph, const Attributes& gradient) const {
    const auto bend = [&](const Attributes& x) { return combine(graph, x, fe::PointwiseMode_t::MUL, bent_); };
    return combine(graph, gradient, fe::PointwiseMode_t::SUB, bend(bend(gradient)));
  }

 private:
  float cap_;
  std::optional<int64_t> window_;
  Lengths lengths_;
  Attributes bent_;  // the tanh, which the backward graph also works out
};

// What the two passes' options have in common. A left bound of w keeps the distances below w.
template <class Options>
Options options_for(fe::graph::Graph& graph, const AttentionCase& c) {
  constexpr bool kIsBackward = std::is_same_v<Options, fe::graph::SDPA_backward_attributes>;
  Options options;
  options.set_attn_scale(c.scale);
  Lengths lengths;
  if (c.ragged_tokens > 0) {
    lengths = {column(graph, kQueryLengthsId, c.sequences, fe::DataType_t::INT32),
               column(graph, kKeyLengthsId, c.sequences, fe::DataType_t::INT32)};
    options.set_seq_len_q(lengths.queries).set_seq_len_kv(lengths.keys).set_padding_mask(c.cap == 0);
    if constexpr (kIsBackward) {
      // These size the workspace by tokens and not by slots, where cuDNN can.
      const int64_t tokens = round_up(c.ragged_tokens, 64);
      if (c.packs_lse) options.set_max_total_seq_len_q(tokens).set_max_total_seq_len_kv(tokens);
    }
  }
  if (c.cap == 0) {
    options.set_causal_mask(c.first_query == 0).set_causal_mask_bottom_right(c.first_query > 0);
    if (c.window > 0) options.set_diagonal_band_left_bound(static_cast<int>(c.window));
    return options;
  }
  const auto scores =
      std::make_shared<CappedScores>(c.cap, c.window > 0 ? std::optional(c.window) : std::nullopt, lengths);
  options.set_score_mod(std::bind_front(&CappedScores::forward, scores));
  if constexpr (kIsBackward) options.set_score_mod_bprop(std::bind_front(&CappedScores::backward, scores));
  return options;
}

// Nodes copy the graph's settings, so a described device must be set on `graph` before this fills it.
GraphPointer make_graph(const AttentionCase& c, GraphPointer graph = std::make_shared<fe::graph::Graph>()) {
  graph->set_io_data_type(fe::DataType_t::BFLOAT16)
      .set_intermediate_data_type(fe::DataType_t::FLOAT)
      .set_compute_data_type(fe::DataType_t::FLOAT);
  const auto input = [&](Uid uid) {
    fe::graph::Tensor_attributes tensor;
    describe(*graph, tensor, uid, c);
    return graph->tensor(tensor);
  };
  const auto output = [&](const Attributes& tensor, Uid uid) {
    describe(*graph, tensor->set_output(true), uid, c);
  };
  if (c.is_backward()) {
    const auto [dq, dk, dv] =
        graph->sdpa_backward(input(kQ), input(kK), input(kV), input(kY), input(kDy), input(kLse),
                             options_for<fe::graph::SDPA_backward_attributes>(*graph, c));
    output(dq, kDq);
    output(dk, kDk);
    output(dv, kDv);
  } else {
    const auto [y, lse] =
        graph->sdpa(input(kQ), input(kK), input(kV),
                    options_for<fe::graph::SDPA_attributes>(*graph, c).set_generate_stats(true));
    output(y, kY);
    output(lse, kLse);
  }
  return graph;
}

// Without a handle, the graph must have been given a device's description.
fe::error_t check_support(fe::graph::Graph& graph, cudnnHandle_t handle) {
  fe::error_t status = graph.validate();
  if (status.is_good())
    status = handle != nullptr ? graph.build_operation_graph(handle) : graph.build_operation_graph();
  if (status.is_good()) status = graph.create_execution_plans({fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK});
  if (status.is_good()) status = graph.check_support();
  return status;
}

std::string first_line(const std::string& message) {
  return message.substr(0, message.find('\n'));
}

void check(cudnnStatus_t status, const char* doing) {
  if (status != CUDNN_STATUS_SUCCESS) throw Error("cuDNN failed {}: {}", doing, cudnnGetErrorString(status));
}

class CudnnAttention final : public LibraryAttention {
 public:
  explicit CudnnAttention(cudaStream_t stream) : stream_(stream) {}

  const Verdict& prepare(const AttentionCase& wanted) override {
    const auto [entry, is_new] = cases_.try_emplace(wanted);
    Built& built = entry->second;
    if (!is_new) return built.verdict;
    built.graph = make_graph(wanted);
    fe::error_t status = check_support(*built.graph, handle());
    if (status.is_good()) status = built.graph->build_plans();
    if (status.is_good()) status = built.graph->get_workspace_size(built.verdict.workspace_bytes);
    if (status.is_bad()) built.verdict.refusal = first_line(status.get_message());
    return built.verdict;
  }

  void run(const AttentionCase& prepared, const AttentionTensors& t, const DocumentTable& table,
           std::byte* workspace) override {
    std::unordered_map<int64_t, void*> pointers;
    const std::array tensors{t.q, t.k, t.v, t.y, t.lse, t.dy, t.dq, t.dk, t.dv};
    for (const Uid uid : {kQ, kK, kV, kY, kLse, kDy, kDq, kDk, kDv}) {
      if (!tensors.at(uid)) continue;
      pointers[data_id(uid)] = tensors.at(uid).data;
      if (has_offsets(uid, prepared)) pointers[offsets_id(uid)] = table.offsets(uid);
    }
    if (prepared.ragged_tokens > 0) pointers[kQueryLengthsId] = pointers[kKeyLengthsId] = table.lengths();
    fe::error_t status = cases_.at(prepared).graph->execute(handle(), pointers, workspace);
    if (status.is_bad())
      throw Error("cuDNN failed in attention: {}; train.attention=kerf avoids it", status.get_message());
  }

 private:
  struct Built {
    GraphPointer graph;
    Verdict verdict;
  };

  // Made on first use, so that a float32 run never starts cuDNN.
  cudnnHandle_t handle() {
    if (!handle_) {
      cudnnHandle_t made = nullptr;
      check(cudnnCreate(&made), "to start");
      handle_.reset(made);
      check(cudnnSetStream(made, stream_), "to take a stream");
    }
    return handle_.get();
  }

  cudaStream_t stream_;
  Owned<cudnnHandle_t, cudnnDestroy> handle_;
  std::map<AttentionCase, Built> cases_;
};

}  // namespace

std::unique_ptr<LibraryAttention> make_library_attention(cudaStream_t stream) {
  return std::make_unique<CudnnAttention>(stream);
}

size_t library_attention_version() {
  return cudnnGetVersion();
}

std::optional<std::string> cudnn_refusal(const AttentionCase& wanted, int sm_version,
                                         const std::string& device_json) {
  const auto device = std::make_shared<fe::DeviceProperties>();
  if (fe::error_t status = device->deserialize({device_json.begin(), device_json.end()}); status.is_bad()) {
    throw Error("cuDNN does not take the device's description: {}", status.get_message());
  }
  const auto graph = std::make_shared<fe::graph::Graph>();
  graph->set_sm_version(sm_version).set_device_properties(device);
  if (fe::error_t status = check_support(*make_graph(wanted, graph), nullptr); status.is_bad())
    return first_line(status.get_message());
  return std::nullopt;
}

}  // namespace kerf::cuda
