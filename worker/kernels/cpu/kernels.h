#pragma once

#include <cstdint>

#include "model/graph/cpu_workspace.h"
#include "worker/backend/device.h"
#include "worker/kernels/cpu/matmul/blocking.h"
#include "worker/kernels/slot_table.h"

// The CPU's kernels; the ops in model/graph/ops say what they compute. Every sum has a fixed order. Outside
// attention and oneDNN's matmuls it does not depend on the number of threads either: tensor ranks each
// update their own copy of a gain or a bias, and the copies must stay equal though the ranks' threads differ.
namespace kerf::cpu {

class Bfloat16Matmuls;
struct Matmul;

// A frame, and scratch memory of the size that workspace_floats asked for.
struct Call {
  const Frame& frame;
  float* workspace;
  Bfloat16Matmuls& in_bfloat16;
  BlockingSearches& searches;
  int threads;  // the rank's. Fewer may be working, which must change no bit.

  Tensor operator[](ValueId id) const { return frame[id]; }
};

void run(const Embed& op, const Call& call);
void run(const EmbedGrad& op, const Call& call);
void run(const Linear& op, const Call& call);
void run(const LinearInputGrad& op, const Call& call);
void run(const LinearWeightGrad& op, const Call& call);
void run(const Norm& op, const Call& call);
void run(const NormGrad& op, const Call& call);
void run(const RowDots& op, const Call& call);
void run(const Add& op, const Call& call);
void run(const SumRows& op, const Call& call);
void run(const JoinHeads& op, const Call& call);
void run(const JoinHeadsGrad& op, const Call& call);
void run(const Rope& op, const Call& call);
void run(const Attention& op, const Call& call);
void run(const AttentionGrad& op, const Call& call);
void run(const CachedAttention& op, const Call& call);
void run(const KvCacheWrite& op, const Call& call);
void run(const Activate& op, const Call& call);
void run(const ActivateGrad& op, const Call& call);
void run(const LogitStats& op, const Call& call);
void run(const CrossEntropy& op, const Call& call);
void run(const AddUp& op, const Call& call);
void run(const JoinSinks& op, const Call& call);
void run(const SinkGrad& op, const Call& call);
void run(const RouteTokens& op, const Call& call);
void run(const CountChoices& op, const Call& call);
void run(const RouteTokensGrad& op, const Call& call);
void run(const SortChoices& op, const Call& call);
void run(const Dispatch& op, const Call& call);
void run(const GroupedMatmul& op, const Call& call);
void run(const ActivateSlots& op, const Call& call);
void run(const ActivateSlotsGrad& op, const Call& call);
void run(const Combine& op, const Call& call);
void run(const SumSlots& op, const Call& call);
void run(const BiasDots& op, const Call& call);
void run(const AddExactly& op, const Call& call);
void run(const SumExactly& op, const Call& call);
void run(const RoundSum& op, const Call& call);

void run(const Matmul& matmul, const Call& call);
void round_to_bfloat16(const Tensor& from, const Tensor& to);
double sum_of_squares(const Tensor& x);
void add_squares_exactly(const Tensor& x, const SquareLimbs& limbs, const Tensor& totals);
void add_checksum(const SliceChecksum& slice);
void update(const AdamW& step);
void take_momentum(const MuonMomentum& step);
void orthogonalize(const NewtonSchulz& work, const Call& call);
void descend(const MuonDescent& step);

// The instruction set that the kernels run with.
const char* instruction_set();

}  // namespace kerf::cpu
