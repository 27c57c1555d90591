#include "model/stage.h"

#include <cmath>
#include <utility>

#include "model/block.h"
#include "model/position_tables.h"
#include "model/state/step_collectives.h"
#include "model/state/weight_sharding.h"

namespace kerf {
namespace {

// With the blocks, the one description of the model: everything else is derived from the graphs that this
// builds.
class StageBuilder {
 public:
  StageBuilder(const ModelSpec& model, const StageOptions& options)
      : model_(model), options_(options), parts_(model, options), graph_(parts_.graph) {
    const Range units = options.units;
    graph_.begin_unit(units.begin);
    ValueId stream = units.begin == 0
                         ? embedding()
                         : inputs_.emplace_back(graph_.activation("stream", model.width(), parts_.stream));
    const Range layers = layers_in(model, units);
    for (int64_t layer = layers.begin; layer < layers.end; ++layer) {
      const int64_t first_node = std::ssize(graph_.nodes());
      graph_.begin_unit(layer + 1);
      stream = transformer_block(parts_, stream, layer);
      graph_.end_layer(first_node, stream);
    }
    if (units.end == all_units(model).end) {
      graph_.begin_unit(units.end - 1);
      head(stream);
    } else {
      outputs_.push_back(stream);
    }
  }

  const Graph& graph() const { return graph_; }
  Program compile() && {
    return kerf::compile(
        std::move(graph_), std::move(inputs_), std::move(outputs_), options_.backward,
        [&](Graph& graph, Passes& passes) {
          if (options_.ownership == nullptr) return;
          add_weight_sharding(*options_.ownership, options_.backward.overlaps, graph, passes);
          if (options_.training) add_step_collectives(*options_.ownership, options_, graph, passes);
        },
        options_.tensor_chunks);
  }

 private:
  ValueId embedding() {
    const ValueId ids = graph_.batch_input("ids", BatchColumns::kToken);
    ValueId rows = embed(graph_, ids, vocabulary_table("embedding"), parts_.slices.vocab.begin);
    if (model_.embedding_width() != model_.width())
      rows = settle(graph_, rows);  // or ranks would share a leaf
    rows = redistribute(graph_, project(rows, "embedding_in", model_.width()), parts_.stream);
    const Terms terms{
        .x = position_vectors(),
        .branch = rows,
        .scale = static_cast<float>(model_.embedding_scale() *
                                    (model_.scale_embedding() ? std::sqrt(model_.width()) : 1))};
    // At full size, a normed embedding would drown pre-norm's branches, and a tied head would predict its
    // input.
    const double gain = model_.norm_placement() == proto::NORM_PLACEMENT_PRE ? model_.init_std() : 1;
    const ValueId stream =
        model_.embedding_norm()
            ? add_and_norm(graph_, terms, parts_.stream_norm("embedding_norm", gain)).normed
            : add(graph_, terms);
    return add(graph_, parts_.with_dropout({.branch = stream}, "embedding", model_.embedding_dropout()));
  }

  ValueId position_vectors() {
    if (!is_absolute(model_.position())) return kNoValue;
    const ValueId positions = parts_.for_stream(parts_.positions());
    if (model_.position() == proto::POSITION_SINUSOIDAL) {
      return embed(graph_, positions, sinusoids(graph_, parts_.most_positions(), model_.width()), 0);
    }
    const int64_t offset = model_.position_offset();
    const LogicalTensor table = parts_.matrix("positions", model_.max_positions() + offset, model_.width());
    return embed(graph_, positions, parts_.whole(table, placement_beside(parts_.stream)), -offset);
  }

  // Between the embedding's width and the stream's, if they differ. It keeps the scale of its input.
  ValueId project(ValueId x, const std::string& name, int64_t outputs) {
    const int64_t inputs = graph_[x].cols;
    if (inputs == outputs) return x;
    const LogicalTensor matrix =
        parts_.matrix(name, outputs, inputs, 1 / std::sqrt(inputs) / model_.init_std());
    return parts_.multiply(x, parts_.whole(matrix, Placement::shared), name);
  }

  void head(ValueId stream) {
    const bool generates = options_.generated_positions > 0;
    ValueId x = generates ? graph_.row_view(stream, {0, 1}) : stream;
    const double scale = model_.logit_scale() / (model_.shrink_logits() ? std::sqrt(model_.width()) : 1);
    // The gain starts by undoing that scale: AdamW would otherwise move the logits that much more slowly.
    if (model_.final_norm()) x = norm(graph_, x, parts_.stream_norm("final_norm", 1 / scale));
    x = add(graph_, {.branch = x, .scale = static_cast<float>(scale)});
    x = project(redistribute(graph_, x, Placement::shared), "embedding_out", model_.embedding_width());
    const ValueId table = vocabulary_table(model_.tie_embeddings() ? "embedding" : "head");
    const ValueId bias = model_.head_bias() ? parts_.bias_of("head", {vocabulary_rows("head")}) : kNoValue;
    if (generates) {
      outputs_.push_back(add(graph_, {.branch = linear(graph_, x, table, "logits"), .bias = bias}));
      return;
    }

    // More while the logits are no larger than with a vocabulary of this size.
    constexpr int64_t kSmallVocab = 8192;
    const int64_t most = options_.head_tokens *
                         std::max<int64_t>(1, kSmallVocab * options_.tensor_rank.count / model_.vocab());
    const LossOptions loss{.first_id = parts_.slices.vocab.begin,
                           .chunk_tokens = ceil_div(graph_.tokens(), ceil_div(graph_.tokens(), most)),
                           .z_loss = static_cast<float>(options_.z_loss),
                           .cap = static_cast<float>(model_.logit_cap()),
                           .bias = bias,
                           .skips_non_targets = options_.skips_non_targets};
    output_loss(graph_, x, table, loss);
  }

  Piece vocabulary_rows(const std::string& name) const {
    return parts_.rows(name, model_.vocab(), model_.embedding_width(), parts_.slices.vocab);
  }

  ValueId vocabulary_table(const std::string& name) {
    return parts_.parameter({name + ".weight", Placement::split_rows, {vocabulary_rows(name)}});
  }

  const ModelSpec& model_;
  StageOptions options_;
  StageParts parts_;
  Graph& graph_;
  std::vector<ValueId> inputs_;
  std::vector<ValueId> outputs_;
};

}  // namespace

// More allow more context ranks, and cost more additions of wide numbers.
int64_t sequence_leaves(const proto::Config& config) {
  constexpr int64_t kLeastLeaves = 4;
  const int64_t seq_len = config.data().seq_len();
  const int64_t most_tokens = is_on_gpus(config) ? 2048 : 1024;
  return config.train().exact() ? std::max(std::min(kLeastLeaves, seq_len), ceil_div(seq_len, most_tokens))
                                : 0;
}

StageOptions training_options(const proto::Config& config, const Layout& layout, Range units,
                              TensorRank tensor_rank) {
  StageOptions options{
      .units = units,
      .tensor_rank = {tensor_rank.index, tensor_rank.count, config.train().exact()},
      .micro_batch = layout.micro_batch,
      .seq_len = config.data().seq_len(),
      .z_loss = config.train().z_loss(),
      .masks_documents = config.data().mask_documents() || has_examples(config),
      .skips_non_targets = skips_non_targets(config),
      .compute = compute_type(config),
      .sequence = layout.sequence,
      .backward = {.defers_weights = layout.defers_weights(), .overlaps = config.parallel().overlap()},
      .context_rank = {0, layout.mesh.context, sequence_leaves(config)},
      .tensor_chunks = layout.tensor_chunks,
      .muon = uses_muon(config),
      .expert_rank = {0, layout.mesh.expert},
      .balance_loss = config.train().balance_loss(),
      .packs_rows = !is_on_gpus(config)};
  if (layout.recompute == proto::RECOMPUTE_SELECTIVE)
    options.backward.recomputation = Recomputation::selective;
  if (layout.recompute == proto::RECOMPUTE_FULL) options.backward.recomputation = Recomputation::full;
  if (is_on_gpus(config)) options.head_tokens = 4096;
  return options;
}

Program compile_stage(const ModelSpec& model, const StageOptions& options) {
  return StageBuilder(model, options).compile();
}

std::vector<Parameter> stage_parameters(const ModelSpec& model, Range units, TensorRank tensor_rank,
                                        bool sequence, bool muon, ExpertRank expert_rank) {
  return StageBuilder(model, {.units = units,
                              .tensor_rank = tensor_rank,
                              .training = false,
                              .sequence = sequence,
                              .muon = muon,
                              .expert_rank = expert_rank})
      .graph()
      .parameters();
}

std::vector<LogicalTensor> logical_tensors(const ModelSpec& model, bool muon) {
  std::vector<LogicalTensor> tensors;
  for (const Parameter& parameter : stage_parameters(model, all_units(model), {}, false, muon)) {
    for (const Piece& piece : parameter.pieces) tensors.push_back(piece.tensor);
  }
  return tensors;
}

int64_t checkpoint_bytes(const ModelSpec& model, bool muon) {
  int64_t bytes = 0;
  for (const LogicalTensor& tensor : logical_tensors(model, muon))
    bytes += checkpoint_bytes(tensor.update, tensor.whole().size());
  return bytes;
}

// One expert of each layer stands for all, as there may be tens of thousands.
ParameterCounts parameter_counts(const ModelSpec& model) {
  ParameterCounts counts;
  for (const Parameter& parameter :
       stage_parameters(model, all_units(model), {}, false, false, {0, std::max(1, model.experts())})) {
    counts.total += parameter.size() * (parameter.is_spread ? model.experts() : 1);
    counts.active += parameter.size() * (parameter.is_spread ? model.experts_per_token() : 1);
    if (!parameter.is_spread) counts.outside_experts += parameter.size();
  }
  return counts;
}

}  // namespace kerf
