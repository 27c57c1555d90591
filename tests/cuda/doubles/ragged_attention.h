#pragma once

#include "worker/kernels/cuda/attention/library_attention.h"

namespace kerf::cuda::doubles {

struct RaggedFaults {
  bool loses_first_keys;   // no query sees its document's first key but the first
  bool skips_lone_tokens;  // dq is not written for a document of one token, where it is zero
};

// One pass of cuDNN's ragged attention, on the spot. It knows a tensor only by its first address, its stride
// in the case and its offsets in the table.
void attend_ragged(const AttentionCase& ragged, const AttentionTensors& tensors, const DocumentTable& table,
                   RaggedFaults faults);

}  // namespace kerf::cuda::doubles
