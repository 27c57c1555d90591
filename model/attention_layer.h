#pragma once

#include <string>

#include "model/stage_parts.h"

namespace kerf {

// `name` is the layer's, with its dot.
Branch attention_branch(StageParts& parts, int64_t layer, const std::string& name);

// What the two kinds of attention share.
struct AttentionLayer {
  StageParts& parts;
  std::string name;
  LayerSpec spec;
  AttentionShape shape;

  AttentionLayer(StageParts& stage, int64_t layer, std::string layer_name);

  bool generates() const { return parts.options.generated_positions > 0; }

  // This rank's rows of a matrix that makes `size` numbers for each query head.
  Piece query_rows(const char* site, int64_t size, int64_t inputs, double spread = 1) const;
  // Those of q, which start smaller if the scores are scaled less than is usual.
  Piece q_rows(int64_t inputs) const;

  // x itself, unless the layer has RoPE.
  ValueId apply_rope(ValueId x, int64_t heads, int64_t head_dim, int64_t first = 0) const;
  DistanceBias distance_bias(ValueId q) const;
  // kNoValue unless the model has them.
  ValueId sinks() const;
  ValueId attend(ValueId q, ValueId k, ValueId v) const;
  // Holds only the positions that a later query may see.
  ValueId cache(const char* site, int64_t cols) const;
  ValueId project_out(ValueId attended) const;
};

// The branch's first matmul and the rest of it, without the output's bias.
Branch latent_attention(const AttentionLayer& layer);

}  // namespace kerf
