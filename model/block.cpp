#include "model/block.h"

#include <fmt/core.h>

#include "model/attention_layer.h"
#include "model/feed_forward.h"
#include "model/graph/gradients.h"

namespace kerf {
namespace {

// What is added to the stream stays as terms until it is needed, so that the next norm takes it in the same
// pass.
class BlockBuilder {
 public:
  BlockBuilder(StageParts& parts, ValueId stream, int64_t index)
      : parts_(parts),
        graph_(parts.graph),
        layer_(fmt::format("layers.{}.", index)),
        stream_{.branch = stream} {
    const Branch attention = attention_branch(parts, index, layer_);
    const Branch ffn = feed_forward_branch(parts, index, layer_);
    if (parts.model.block() == proto::BLOCK_SERIAL) {
      step("attention",
           [&](ValueId input, ValueId /*stream*/) { return serial(attention, input, "attention_in"); });
      step("ffn", [&](ValueId input, ValueId /*stream*/) { return serial(ffn, input, "ffn_in"); });
    } else {
      step("attention", [&](ValueId input, ValueId sum) { return parallel(attention, ffn, input, sum); });
    }
  }

  ValueId output() { return add(graph_, stream_); }

 private:
  // Puts the norms around one branch, and adds it to the stream.
  void step(const std::string& name, const std::function<Terms(ValueId input, ValueId stream)>& branch) {
    const ModelSpec& model = parts_.model;
    const proto::NormPlacement placement = model.norm_placement();
    const bool is_double = placement == proto::NORM_PLACEMENT_DOUBLE;
    const auto norm_of = [&](const Terms& terms, const char* site) {
      return add_and_norm(graph_, terms, parts_.stream_norm(layer_ + name + site));
    };

    Normed before{};
    if (is_double || placement == proto::NORM_PLACEMENT_PRE) {
      before = norm_of(stream_, "_norm");
    } else {
      before.sum = before.normed = add(graph_, stream_);
    }
    Terms terms = branch(before.normed, before.sum);
    if (is_double || placement == proto::NORM_PLACEMENT_OUTPUT)
      terms = {.branch = norm_of(terms, "_output_norm").normed};
    terms.x = model.residual_from_norm() ? before.normed : before.sum;
    terms.scale = static_cast<float>(model.residual_scale());
    stream_ = parts_.with_dropout(terms, layer_ + name + "_branch", model.branch_dropout());
    if (placement == proto::NORM_PLACEMENT_POST) stream_ = {.branch = norm_of(stream_, "_norm").normed};
  }

  Terms serial(const Branch& branch, ValueId input, const char* name) {
    const ValueId partial = parts_.apply(branch, shared(input), layer_ + name);
    return {.branch = redistribute(graph_, partial, parts_.stream), .bias = output_bias(branch)};
  }

  // Both outputs are added before they cross the ranks. With one input, so are both gradients.
  Terms parallel(const Branch& attention, const Branch& ffn, ValueId input, ValueId stream) {
    std::vector<ValueId> inner;
    if (parts_.model.shared_norm() && ffn.first_matmul.empty()) {
      const ValueId x = shared(input);
      inner = {parts_.first_matmul(attention.first_matmul, x, layer_ + "attention_in"), x};
    } else if (parts_.model.shared_norm()) {
      std::vector<Piece> pieces = attention.first_matmul;
      pieces.insert(pieces.end(), ffn.first_matmul.begin(), ffn.first_matmul.end());
      const auto width = [](const Branch& branch) { return Parameter{.pieces = branch.first_matmul}.rows(); };
      inner = split_columns(graph_, parts_.first_matmul(pieces, shared(input), layer_ + "block_in"),
                            {{width(attention)}, {width(ffn)}});
    } else {
      inner = {parts_.first_matmul(attention.first_matmul, shared(input), layer_ + "attention_in"),
               parts_.first_matmul(ffn.first_matmul,
                                   shared(norm(graph_, stream, parts_.stream_norm(layer_ + "ffn_norm"))),
                                   layer_ + "ffn_in")};
    }
    const ValueId partial = add(graph_, {attention.finish(inner[0]), ffn.finish(inner[1])});
    Terms terms{.branch = redistribute(graph_, partial, parts_.stream), .bias = output_bias(attention)};
    if (!ffn.biased_output.empty()) terms = {.branch = add(graph_, terms), .bias = output_bias(ffn)};
    return terms;
  }

  ValueId shared(ValueId x) { return redistribute(graph_, x, Placement::shared); }

  ValueId output_bias(const Branch& branch) {
    const std::string& name = branch.biased_output;
    const int64_t width = parts_.model.width();
    return name.empty() ? kNoValue
                        : parts_.bias_of(name, {parts_.rows(name, width, 1, {0, width})},
                                         placement_beside(parts_.stream));
  }

  StageParts& parts_;
  Graph& graph_;
  std::string layer_;
  Terms stream_;
};

}  // namespace

ValueId transformer_block(StageParts& parts, ValueId stream, int64_t layer) {
  return BlockBuilder(parts, stream, layer).output();
}

}  // namespace kerf
