#include "model/stage_parts.h"

#include <cmath>
#include <utility>

#include "model/lora.h"

namespace kerf {
namespace {

LogicalTensor vector_of(const std::string& name, int64_t size, float initial) {
  return {name, {size}, initial, 0};
}

std::vector<int64_t> sizes_of_leaves(const StageOptions& stage) {
  if (stage.context_rank.leaves == 0) return {};
  const std::vector<Range> leaves = stage.context_rank.parts_of(stage.seq_len);
  std::vector<int64_t> sizes(leaves.size());
  std::ranges::transform(leaves, sizes.begin(), &Range::size);
  return sizes;
}

}  // namespace

StageParts::StageParts(const ModelSpec& spec, const StageOptions& stage)
    : model(spec),
      options(stage),
      slices(slices_of(spec, stage.tensor_rank)),
      graph(stage.micro_batch * stage.context_rank.tokens_of(stage.seq_len), stage.tensor_rank,
            stage.training, stage.compute, sizes_of_leaves(stage)),
      stream(stage.sequence && stage.tensor_rank.count > 1 ? Placement::split_tokens : Placement::same) {}

LogicalTensor StageParts::matrix(const std::string& name, int64_t outputs, int64_t inputs,
                                 double spread) const {
  return {.name = name + ".weight",
          .shape = {outputs, inputs},
          .initial_std = static_cast<float>(model.init_std() * spread),
          .leaves = model.heads()};
}

Piece StageParts::rows(const std::string& name, int64_t outputs, int64_t inputs, Range held,
                       double spread) const {
  const LogicalTensor tensor = matrix(name, outputs, inputs, spread);
  return {tensor, tensor.rows(held)};
}

ValueId StageParts::parameter(Parameter wanted) {
  wanted.unit = graph.unit();
  if (has_adapter(model) ? !is_of_adapter(wanted.pieces.front().tensor)
                         : options.is_frozen && options.is_frozen(wanted)) {
    for (Piece& piece : wanted.pieces) piece.tensor.update = UpdateRule::frozen;
  }
  return graph.parameter(wanted);
}

ValueId StageParts::whole(const LogicalTensor& tensor, Placement placement) {
  return parameter(Parameter::of(tensor, tensor.whole(), placement));
}

ValueId StageParts::projection(Parameter wanted) {
  for (Piece& piece : wanted.pieces)
    piece.tensor.update = options.muon ? UpdateRule::muon : UpdateRule::adamw;
  return parameter(std::move(wanted));
}

ValueId StageParts::stacked(const std::string& name, std::vector<Piece> pieces) {
  return projection({name + ".weight", Placement::split_rows, std::move(pieces)});
}

ValueId StageParts::bias_of(const std::string& name, std::vector<Piece> pieces, Placement placement,
                            bool is_spread) {
  for (auto& [tensor, slice] : pieces) {
    tensor = vector_of(tensor.name.substr(0, tensor.name.rfind('.')) + ".bias", tensor.shape.front(), 0);
    slice = tensor.rows(slice.rows);
  }
  return parameter(
      {.name = name + ".bias", .placement = placement, .pieces = std::move(pieces), .is_spread = is_spread});
}

ValueId StageParts::gain(const std::string& name, int64_t size, Placement placement, double initial) {
  return model.norm_gain() ? whole(vector_of(name + ".weight", size, static_cast<float>(initial)), placement)
                           : kNoValue;
}

ValueId StageParts::split_gain(const std::string& name, int64_t size, Range held) {
  const LogicalTensor tensor = vector_of(name + ".weight", size, 1);
  return model.norm_gain() ? parameter(Parameter::of(tensor, tensor.rows(held), Placement::split_rows))
                           : kNoValue;
}

NormKind StageParts::stream_norm(const std::string& name, double initial_gain) {
  const Placement placement = placement_beside(stream);
  return {
      .gain = gain(name, model.norm() == proto::NORM_SCALE ? 1 : model.width(), placement, initial_gain),
      .bias = model.norm_bias() ? whole(vector_of(name + ".bias", model.width(), 0), placement) : kNoValue,
      .eps = static_cast<float>(model.norm_eps()),
      .centred = model.norm() == proto::NORM_LAYER};
}

// The pieces' As are stacked, so that one matmul and one dropout mask serve them all. A rank has its own
// inputs of each A and its own outputs of each B, as of the matrix, so an adapter adds no collective, unless
// its sums are exact.
ValueId StageParts::multiply(ValueId x, ValueId weight, const std::string& name) {
  const ValueId y = linear(graph, x, weight, name);
  const Parameter matrix = graph.parameters()[graph[weight].source];
  const std::string site = matrix.name.substr(0, matrix.name.rfind('.'));
  const auto where = [&](Placement split) { return matrix.placement == split ? split : Placement::shared; };
  const Range inputs = matrix.pieces.front().slice.cols;
  Parameter stacked_a{site + ".lora_a", where(Placement::split_columns)};
  std::vector<LowRankTerm> terms;
  for (size_t index = 0; index < matrix.pieces.size(); ++index) {
    const auto& [tensor, slice] = matrix.pieces[index];
    const std::optional<LoraPair> pair = lora_pair_of(model, tensor);
    if (!pair) continue;
    if (terms.empty() || stacked_a.pieces.back().tensor.name != pair->a.name)
      stacked_a.pieces.push_back({pair->a, {pair->a.whole().rows, inputs}});
    const ValueId b =
        projection(Parameter::of(pair->b, pair->b.rows(slice.rows), where(Placement::split_rows)));
    terms.push_back({stacked_a.rows_of(stacked_a.pieces.size() - 1), b, matrix.rows_of(index)});
  }
  if (terms.empty()) return y;

  Terms dropped{.branch = x, .dropout = dropout(stacked_a.name, model.lora().dropout())};
  dropped.dropout.first_column = static_cast<uint32_t>(inputs.begin);
  dropped.noise = noise_for(dropped.dropout);
  const ValueId narrow =
      settle(graph, linear(graph, add(graph, dropped), projection(std::move(stacked_a)), "low_rank"));
  add_low_rank_terms(graph, add(graph, {.branch = narrow, .scale = static_cast<float>(lora_scale(model))}),
                     terms, y);
  return y;
}

Piece StageParts::output_columns(const std::string& name, int64_t inputs, Range held) const {
  return {matrix(name, model.width(), inputs, 1 / std::sqrt(2.0 * model.layers())),
          {{0, model.width()}, held}};
}

ValueId StageParts::project_out(ValueId x, const std::string& name, int64_t inputs, Range held) {
  const auto [tensor, slice] = output_columns(name, inputs, held);
  return multiply(x, projection(Parameter::of(tensor, slice, Placement::split_columns)), name);
}

Dropout StageParts::dropout(const std::string& site, double rate) const {
  return graph.training() ? Dropout::at(site, rate) : Dropout{};
}

ValueId StageParts::noise_for(const Dropout& dropout) {
  return dropout ? graph.batch_input("noise", BatchColumns::kNoise) : kNoValue;
}

ValueId StageParts::for_stream(ValueId input) {
  return stream == Placement::same ? input
                                   : graph.view(input, graph.own_tokens(), {0, graph[input].cols}, stream);
}

Terms StageParts::with_dropout(Terms terms, const std::string& site, double rate) {
  terms.dropout = dropout(site, rate);
  if (terms.dropout) terms.noise = for_stream(noise_for(terms.dropout));
  return terms;
}

}  // namespace kerf
