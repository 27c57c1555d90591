#pragma once

#include <vector>

#include "model/graph/context_rank.h"
#include "model/graph/program.h"
#include "model/spec.h"
#include "parallel/layout.h"
#include "proto/plan.pb.h"

namespace kerf {

struct Ownership;

struct StageOptions {
  Range units;
  TensorRank tensor_rank;
  int64_t micro_batch = 1;
  int64_t seq_len = 1;
  double z_loss = 0;
  bool training = true;
  bool masks_documents = false;    // then a query may not see all of its sequence before it
  bool skips_non_targets = false;  // the head does; its batch must then have its targets first
  DType compute = DType::float32;
  // The output head takes at least this many tokens at a time, so that its matmuls run at full speed.
  int64_t head_tokens = 256;
  // If not 0, the program generates one sequence of up to this many positions, up to seq_len of them at a
  // time. It keeps caches, and its output is the first token's logits, before model.logit_cap.
  int64_t generated_positions = 0;
  bool sequence = false;  // the residual stream is split by token over the tensor ranks
  BackwardOptions backward;
  // Parameters for which this holds get no gradient. Its store must be laid out from this program's
  // parameters.
  std::function<bool(const Parameter&)> is_frozen;
  // The rank's, if the program is to have the collectives that complete its gradients and weights.
  const Ownership* ownership = nullptr;
  bool overlaps_all_gather = true;
  ContextRank context_rank;  // if it has leaves, the program's sums are exact
  int tensor_chunks = 1;
  bool muon = false;
  ExpertRank expert_rank;
  double balance_loss = 0;
  bool packs_rows = false;  // see Experts
};

inline bool uses_muon(const proto::Config& config) {
  return config.optimizer().kind() == proto::OPTIMIZER_KIND_MUON;
}

// Of a filled-in config, which has data.pack only then.
inline bool has_examples(const proto::Config& config) {
  return config.data().has_pack();
}

inline bool is_on_gpus(const proto::Config& config) {
  return config.train().device() == proto::DEVICE_CUDA;
}

// The head of an exact run takes every token, as its leaves may not depend on the others in a micro-batch.
inline bool skips_non_targets(const proto::Config& config) {
  return has_examples(config) && !config.train().exact();
}
// That a sequence is cut into, or 0 unless the run is exact.
int64_t sequence_leaves(const proto::Config& config);

// The type of activations, and of the matrices that they meet.
inline DType compute_type(const proto::Config& config) {
  return config.train().dtype() == proto::PRECISION_BFLOAT16 ? DType::bfloat16 : DType::float32;
}

// The options for training as a filled-in config says, on the first context and expert ranks, which hold the
// most.
StageOptions training_options(const proto::Config& config, const Layout& layout, Range units,
                              TensorRank tensor_rank);

inline Mesh mesh_of(const proto::Plan& plan) {
  return Layout::of(plan).mesh;
}

// The program of consecutive units on one tensor rank. It has an input unless it starts with the embedding,
// and an output unless it ends with the head; both are the residual stream. Nothing is fused across units, so
// rounding does not depend on where stages are cut.
Program compile_stage(const ModelSpec& model, const StageOptions& options);

// That program's parameters, in its order.
std::vector<Parameter> stage_parameters(const ModelSpec& model, Range units, TensorRank tensor_rank,
                                        bool sequence = false, bool muon = false,
                                        ExpertRank expert_rank = {});

std::vector<LogicalTensor> logical_tensors(const ModelSpec& model, bool muon = false);
struct ParameterCounts {
  int64_t total = 0;
  int64_t active = 0;           // that one token uses
  int64_t outside_experts = 0;  // that routers choose among
};

ParameterCounts parameter_counts(const ModelSpec& model);
inline int64_t count_parameters(const ModelSpec& model) {
  return parameter_counts(model).total;
}
int64_t checkpoint_bytes(const ModelSpec& model, bool muon);

}  // namespace kerf
