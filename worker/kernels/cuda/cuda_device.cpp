#include "worker/kernels/cuda/cuda_device.h"

#include <dlfcn.h>
#include <nvtx3/nvToolsExt.h>

#include "core/error.h"
#include "model/graph/forms.h"
#include "parallel/nccl/nccl_transport.h"
#include "worker/kernels/cuda/attention/choice.h"
#include "worker/kernels/cuda/experts/issue.h"
#include "worker/kernels/cuda/matmuls.h"
#include "worker/kernels/cuda/newton_schulz.h"
#include "worker/kernels/cuda/staging.h"

namespace kerf::cuda {
namespace {

// Names the work issued during its life, for Nsight.
class ProfilerRange {
 public:
  explicit ProfilerRange(const char* name) { nvtxRangePushA(name); }
  ProfilerRange(const ProfilerRange&) = delete;
  ProfilerRange& operator=(const ProfilerRange&) = delete;
  ~ProfilerRange() { nvtxRangePop(); }
};

// The card, and all the code that runs on it.
std::string identity_of(const cudaDeviceProp& card) {
  int driver = 0;
  check(cudaDriverGetVersion(&driver), "to name its driver");
  Dl_info plugin{};
  ensure(::dladdr(reinterpret_cast<void*>(&identity_of), &plugin) != 0, "the plug-in cannot find its file");
  return fmt::format("{} {}, CUDA {}, cuBLASLt {}, cuDNN {}, plug-in {}", card.name, id_of(card), driver,
                     Matmuls::library_version(), library_attention_version(), file_mark(plugin.dli_fname));
}

// Each document's first token, and then the number of tokens.
void find_document_edges(std::span<const int32_t> batch, std::vector<int32_t>& edges) {
  const auto tokens = static_cast<int32_t>(batch.size() / BatchColumns::kCount);
  edges.clear();
  for (int32_t token = 0; token < tokens; ++token) {
    const int32_t* visible = &batch[token * BatchColumns::kCount + BatchColumns::kVisibleKeys.begin];
    if (visible[1] - visible[0] == 1) edges.push_back(token);
  }
  if (tokens > 0) edges.push_back(tokens);
}

TermTensors tensors_of(const Terms& terms, const Frame& f) {
  return {f[terms.x], f[terms.branch], f[terms.bias], f[terms.noise], terms.scale, terms.dropout};
}

SinkTensors tensors_of(const JoinSinks& op, const Frame& f) {
  return {f[op.sinks], f[op.y], f[op.lse], op.query_len};
}

// These take a Frame or Forms.
BiasTensors tensors_of(const DistanceBias& bias, auto& f) {
  return {f[bias.slopes], f[bias.buckets], f[bias.by_bucket]};
}

AttentionTensors tensors_of(const Attention& op, auto& f) {
  return {.q = f[op.q],
          .k = f[op.k],
          .v = f[op.v],
          .visible_keys = f[op.visible_keys],
          .y = f[op.y],
          .lse = f[op.lse],
          .bias = tensors_of(op.bias, f),
          .noise = f[op.noise]};
}

AttentionTensors tensors_of(const AttentionGrad& op, auto& f) {
  AttentionTensors tensors = tensors_of(op.forward, f);
  tensors.dy = f[op.dy];
  tensors.dq = f[op.dq];
  tensors.dk = f[op.dk];
  tensors.dv = f[op.dv];
  tensors.d_by_bucket = f[op.d_by_bucket];
  return tensors;
}

class StreamClock final : public DeviceClock {
 public:
  explicit StreamClock(const Stream& stream) : stream_(stream) {}

  void mark() override {
    if (marks_ == events_.size()) events_.emplace_back(Event::Timing::on);
    events_[marks_++].record(stream_);
  }

  std::vector<double> take_intervals() override {
    std::vector<double> intervals(std::exchange(marks_, 0) - 1);
    for (size_t i = 0; i < intervals.size(); ++i) intervals[i] = events_[i].seconds_until(events_[i + 1]);
    return intervals;
  }

 private:
  const Stream& stream_;
  std::vector<Event> events_;
  size_t marks_ = 0;
};

class CudaDevice final : public GpuDevice {
 public:
  CudaDevice(const cudaDeviceProp& card, const GpuOptions& options)
      : name_(fmt::format("{} (sm_{}{})", card.name, card.major, card.minor)),
        repeats_bits_(options.repeats_bits),
        passed_checks_(options.cache, identity_of(card)),
        queue_{.stream = stream_.get(),
               .shared_bytes = static_cast<int64_t>(card.sharedMemPerBlockOptin),
               .sm_count = card.multiProcessorCount},
        staging_(stream_),
        matmuls_(options.cache, name_),
        attention_(stream_.get(), card, options.library_attention) {
    reserve_workspace(std::max(Matmuls::kWorkspaceBytes, kSquaresWorkspaceBytes));
  }

  std::string description() const override {
    const std::string attention = attention_.description();
    return fmt::format("{}, cuBLASLt matmuls{}{}", name_, attention.empty() ? "" : ", ", attention);
  }

  const DiskCache& passed_checks() const override { return passed_checks_; }

  std::unique_ptr<DeviceClock> make_clock() override { return std::make_unique<StreamClock>(stream_); }

  DeviceMemory allocate(int64_t bytes) override {
    if (bytes == 0) return nullptr;
    void* memory = nullptr;
    const cudaError_t status = cudaMalloc(&memory, bytes);
    if (status == cudaErrorMemoryAllocation) {
      size_t free = 0;
      size_t total = 0;
      check(cudaMemGetInfo(&free, &total), "to measure its memory");
      throw OutOfMemory(name_, bytes, static_cast<int64_t>(free));
    }
    check(status, "to allocate");
    DeviceMemory owned(static_cast<std::byte*>(memory), free_memory);
    check(cudaMemsetAsync(memory, 0, bytes, stream_.get()), "to clear memory");
    return owned;
  }

  int64_t peak_bytes() override {
    size_t free = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "to measure its memory");
    return peak_bytes_ = std::max(peak_bytes_, static_cast<int64_t>(total - free));
  }

  void upload(const void* host, const Tensor& to) override { staging_.upload(host, to); }
  void download(const Tensor& from, void* host) override { staging_.download(from, host); }
  void zero(const Tensor& tensor) override {
    check(cudaMemsetAsync(tensor.data, 0, tensor.bytes(), stream_.get()), "to clear memory");
  }

  void prepare(const Graph& graph) override {
    Forms forms(graph);
    const auto prepare_attention = [&](const AttentionShape& shape, const AttentionTensors& like) {
      reserve_workspace(attention_.workspace_bytes(queue_, shape, like));
      attention_.cross_check(*this, queue_, shape, like, passed_checks_);
    };
    reserve_workspace(Matmuls::kWorkspaceBytes + padding_scratch_bytes(graph));
    const Overloaded prepare_op{
        [&]<LinearOp Op>(const Op& op) {
          if (!graph.is_exact()) tune(pad_linear(LinearPass::of(op, forms), forms.aligned()));
        },
        [&](const EmbedGrad& op) {
          reserve_workspace(embed_grad_workspace_bytes(forms[op.dy].rows, forms[op.dy].cols));
        },
        [&](const NormGrad& op) { reserve_workspace(2 * runs_bytes(forms[op.s].rows, forms[op.s].cols)); },
        [&](const SumRows& op) { reserve_workspace(runs_bytes(forms[op.x].rows, forms[op.x].cols)); },
        [&](const Attention& op) { prepare_attention(op.shape, tensors_of(op, forms)); },
        [&](const AttentionGrad& op) { prepare_attention(op.forward.shape, tensors_of(op, forms)); },
        [&](const CachedAttention& op) { reserve_workspace(cached_attention_workspace_bytes(op.shape)); },
        [](const auto& /*op*/) {}};
    for (const Node& node : graph.nodes()) visit_op(node, prepare_op);
  }

  void run(const Kernel& kernel, const Frame& frame) override {
    std::visit(
        [&](const auto& op) {
          const ProfilerRange range(
              op.kName.data());  // NOLINT(bugprone-suspicious-stringview-data-usage): a literal
          issue(op, frame);
        },
        kernel);
  }

  void add_squares(const Tensor& x, const Tensor& total) override {
    const ProfilerRange range("add_squares");
    cuda::add_squares(queue_, x, total);
  }

  void add_squares_exactly(const Tensor& x, const SquareLimbs& limbs, const Tensor& totals) override {
    cuda::add_squares_exactly(queue_, x, limbs, totals);
  }
  void add_checksum(const SliceChecksum& slice) override { cuda::add_checksum(queue_, slice); }
  void update(const AdamW& step) override {
    const ProfilerRange range("adamw");
    adamw(queue_, step);
  }

  void take_momentum(const MuonMomentum& step) override { cuda::take_momentum(queue_, step); }
  void descend(const MuonDescent& step) override { cuda::descend(queue_, step); }

  // It plans for the whole card, so that a matrix gets the same bits whichever rank has it.
  void orthogonalize(const NewtonSchulz& work) override {
    const ProfilerRange range("orthogonalize");
    cuda::orthogonalize(queue_, matmuls_, work);
  }

  std::unique_ptr<Transport> make_transport(Transport& host, const RankPlace& place) override {
    return make_nccl_transport(host, place, stream_, claims_);
  }

 private:
  // One serves every kernel, as they share a stream.
  void reserve_workspace(int64_t bytes) {
    if (bytes <= workspace_bytes_) return;
    workspace_.reset();
    workspace_ = allocate(bytes);
    workspace_bytes_ = bytes;
    queue_.workspace = workspace_.get();
  }

  // A matmul that counted on SMs which NCCL holds would leave its last tiles to wait for them. Where bits
  // must repeat, the count is fixed, since another may bring another order of sums.
  Queue queue_for_matmuls(int claimed) const {
    Queue queue = queue_;
    queue.sm_count = sms_left(queue.sm_count, repeats_bits_ ? *claims_.usual.rbegin() : claimed);
    return queue;
  }

  void tune(const PaddedPass& pass) {
    for (const auto& step : pass.steps) {
      const auto* matmul = std::get_if<Matmul>(&step);
      if (matmul == nullptr || repeats_bits_) continue;
      for (const int claimed : claims_.usual) matmuls_.tune(*this, queue_for_matmuls(claimed), *matmul);
    }
  }

  void issue(const Embed& op, const Frame& f) const {
    embed(queue_, f[op.ids], f[op.table], op.first_id, f[op.y]);
  }
  void issue(const EmbedGrad& op, const Frame& f) const {
    embed_grad(queue_, f[op.ids], f[op.dy], op.first_id, f[op.d_table]);
  }
  template <LinearOp Op>
  void issue(const Op& op, const Frame& f) {
    const LinearPass pass = LinearPass::of(op, f);
    if (f.is_exact()) return multiply_in_fixed_order(queue_, pass, op.leaves, f.units_in_one(Op::kGrid));
    PaddedPass padded = pad_linear(pass, queue_.workspace + Matmuls::kWorkspaceBytes);
    if (const int64_t bytes = Matmuls::kWorkspaceBytes + padded.scratch_bytes; bytes > workspace_bytes_) {
      reserve_workspace(bytes);  // it was not prepared, and its scratch has now moved
      padded = pad_linear(pass, queue_.workspace + Matmuls::kWorkspaceBytes);
    }
    const Overloaded run_step{
        [&](const Matmul& matmul) { matmuls_.multiply(queue_for_matmuls(claims_.now), matmul); },
        [&](const PaddedCopy& copy) { copy_padded(queue_, copy.from, copy.to); }};
    for (const auto& step : padded.steps) std::visit(run_step, step);
  }
  void issue(const Norm& op, const Frame& f) const {
    norm(queue_, op.kind, op.split,
         {tensors_of(op.terms.value_or(Terms{}), f), f[op.s], f[op.kind.gain], f[op.kind.bias], f[op.squares],
          f[op.y], f[op.stats]});
  }
  void issue(const NormGrad& op, const Frame& f) const {
    norm_grad(queue_, op.kind, op.split,
              {f[op.s], f[op.kind.gain], f[op.stats], f[op.dy], f[op.d_residual], f[op.overlap], f[op.ds],
               f[op.d_gain], f[op.d_bias]});
  }
  void issue(const RowDots& op, const Frame& f) const {
    row_dots(queue_, f[op.a], f[op.b], f[op.gain], op.columns, f[op.dots]);
  }
  void issue(const Add& op, const Frame& f) const { add(queue_, tensors_of(op.terms, f), f[op.sum]); }
  void issue(const SumRows& op, const Frame& f) const { sum_rows(queue_, f[op.x], f[op.total]); }
  void issue(const Rope& op, const Frame& f) const {
    rope(queue_, f[op.x], f[op.positions], f[op.angles], op.shape, op.backwards, f[op.y]);
  }
  void issue(const JoinHeads& op, const Frame& f) const {
    join_heads(queue_, f[op.own], f[op.common], op.heads, f[op.y]);
  }
  void issue(const JoinHeadsGrad& op, const Frame& f) const {
    join_heads_grad(queue_, f[op.dy], op.heads, f[op.d_own], f[op.d_common]);
  }
  void issue(const Activate& op, const Frame& f) const {
    activate(queue_, op.kind, f[op.x], f[op.bias], f[op.y]);
  }
  void issue(const ActivateGrad& op, const Frame& f) const {
    activate_grad(queue_, op.kind, f[op.x], f[op.bias], f[op.dy], f[op.dx]);
  }
  void issue(const LogitStats& op, const Frame& f) const {
    logit_stats(queue_, {f[op.logits], f[op.targets], f[op.stats]}, op.first_id, op.first_part, op.parts,
                op.cap);
  }
  void issue(const CrossEntropy& op, const Frame& f) const {
    cross_entropy(queue_,
                  {f[op.logits], f[op.targets], f[op.stats], f[op.weights], f[op.losses], f[op.d_logits]},
                  op.first_id, op.z_loss, op.cap);
  }
  void issue(const AddUp& op, const Frame& f) const { add_up(queue_, f[op.x], op.unit, f[op.total]); }
  void issue(const AddExactly& op, const Frame& f) const {
    add_exactly(queue_, f[op.x], f[op.term], f.units_in_one(op.grid), f[op.sum]);
  }
  void issue(const SumExactly& op, const Frame& f) const {
    const float units = f.units_in_one(op.grid);
    if (op.ids != kNoValue) return add_by_ids(queue_, f[op.x], f[op.ids], op.first_id, units, f[op.total]);
    add_all_rows(queue_, f[op.x], f[op.s], f[op.stats], units, f[op.total]);
  }
  void issue(const RoundSum& op, const Frame& f) const {
    round_sum(queue_, f[op.sum], f.units_in_one(op.grid), f[op.y]);
  }
  void issue(const CachedAttention& op, const Frame& f) const {
    cached_attention(queue_, op.shape,
                     {f[op.q], f[op.k], f[op.v], f[op.positions], f[op.key_cache], f[op.value_cache],
                      tensors_of(op.bias, f), f[op.y], f[op.sinks]});
  }
  void issue(const JoinSinks& op, const Frame& f) const { join_sinks(queue_, tensors_of(op, f)); }

  void issue(const SinkGrad& op, const Frame& f) const {
    sink_grad(queue_, tensors_of(op.forward, f), f[op.dy], f[op.terms]);
  }

  template <ExpertOp Op>
  void issue(const Op& op, const Frame& f) const {
    issue_on(queue_, op, f);
  }

  void issue(const KvCacheWrite& op, const Frame& f) const {
    kv_cache_write(queue_, f[op.x], f[op.positions], f[op.cache]);
  }
  void issue(const Attention& op, const Frame& f) { attend(op.shape, tensors_of(op, f), f); }
  void issue(const AttentionGrad& op, const Frame& f) { attend(op.forward.shape, tensors_of(op, f), f); }

  void attend(const AttentionShape& shape, AttentionTensors tensors, const Frame& frame) {
    if (!shape.causal) {
      find_document_edges(frame.host_batch(), document_edges_);
      tensors.document_edges = document_edges_;
    }
    // A short micro-batch is a new case to cuDNN. It should need less than the full one, but nothing promises
    // that.
    reserve_workspace(attention_.workspace_bytes(queue_, shape, tensors));
    attention_.run(queue_, shape, tensors);
  }

  std::string name_;
  bool repeats_bits_;
  DiskCache passed_checks_;
  SmClaims claims_;
  Stream stream_;
  Queue queue_;
  Staging staging_;
  Matmuls matmuls_;
  AttentionChoice attention_;
  std::vector<int32_t> document_edges_;
  DeviceMemory workspace_;
  int64_t workspace_bytes_ = 0;
  int64_t peak_bytes_ = 0;
};

}  // namespace

std::string id_of(const cudaDeviceProp& card) {
  std::string id;
  for (const char byte : card.uuid.bytes) id += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  return id;
}

std::unique_ptr<GpuDevice> make_cuda_device(const cudaDeviceProp& card, const GpuOptions& options) {
  return std::make_unique<CudaDevice>(card, options);
}

}  // namespace kerf::cuda
