#pragma once

#include "worker/kernels/cuda/library_attention.h"

namespace kerf::cuda::doubles {

// One pass of cuDNN's ragged attention, on the spot. It knows a tensor only by its first address, its stride
// in the case and its offsets in the table. With `is_wrong`, no query sees its document's first key but the
// first.
void attend_ragged(const AttentionCase& ragged, const AttentionTensors& tensors, const DocumentTable& table,
                   bool is_wrong);

}  // namespace kerf::cuda::doubles
