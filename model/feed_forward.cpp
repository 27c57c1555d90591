#include "model/feed_forward.h"

#include <algorithm>
#include <iterator>
#include <map>

#include "model/graph/ops/mixture.h"

namespace kerf {
namespace {

ActivationKind kind_of(proto::Activation activation) {
  using enum Nonlinearity;
  static const std::map<proto::Activation, Nonlinearity> kFunctions{
      {proto::ACTIVATION_SWIGLU, swish},
      {proto::ACTIVATION_GEGLU, gelu},
      {proto::ACTIVATION_GEGLU_TANH, gelu_tanh},
      {proto::ACTIVATION_REGLU, relu},
      {proto::ACTIVATION_GLU, sigmoid},
      {proto::ACTIVATION_BILINEAR, identity},
      {proto::ACTIVATION_RELU, relu},
      {proto::ACTIVATION_RELU2, relu2},
      {proto::ACTIVATION_GELU, gelu},
      {proto::ACTIVATION_GELU_TANH, gelu_tanh},
      {proto::ACTIVATION_SWISH, swish},
      {proto::ACTIVATION_ELU, elu},
      {proto::ACTIVATION_SELU, selu},
      {proto::ACTIVATION_CLAMPED_SWIGLU, clamped_swish}};
  return {kFunctions.at(activation), is_gated(activation)};
}

// An MLP's sites are its name with gate, up and down after it.
struct Mlp {
  std::string name;
  int64_t width;  // the inner one
  Range held;
};

std::vector<Piece> first_pieces(const StageParts& parts, const Mlp& mlp) {
  const auto rows = [&](const char* site) {
    return parts.rows(mlp.name + site, mlp.width, parts.model.width(), mlp.held);
  };
  return is_gated(parts.model.activation()) ? std::vector{rows("gate"), rows("up")} : std::vector{rows("up")};
}

Branch mlp_branch(StageParts& parts, const Mlp& mlp) {
  const ModelSpec& model = parts.model;
  const std::vector<Piece> first = first_pieces(parts, mlp);
  const auto finish = [=, &parts, &model](ValueId x) {
    const ValueId bias = model.ffn_bias() ? parts.bias_of(mlp.name + "ffn_in", first) : kNoValue;
    return parts.project_out(activate(parts.graph, x, kind_of(model.activation()), bias), mlp.name + "down",
                             mlp.width, mlp.held);
  };
  return {first, finish, model.ffn_bias() ? mlp.name + "down" : ""};
}

// The rows of a rank's routes. Expert ranks all have as many, though context ranks may differ in their
// tokens.
int64_t routed_rows(const StageOptions& options) {
  int64_t most = 0;
  for (ContextRank peer{0, options.context_rank.count, options.context_rank.leaves}; peer.index < peer.count;
       ++peer.index)
    most = std::max(most, peer.tokens_of(options.seq_len));
  return options.micro_batch * most;
}

// Of the table that has the routes of each expert rank in turn. Those are consecutive context ranks.
TokenLeaves token_leaves_of(StageParts& parts, ExpertRank rank) {
  if (!parts.graph.is_exact() || !parts.graph.training()) return {};
  const int64_t rows = routed_rows(parts.options);
  const int64_t sequences = parts.options.micro_batch;
  const ContextRank own = parts.options.context_rank;
  const auto fill = [=, seq_len = parts.options.seq_len](std::span<float> rest) {
    std::ranges::fill(rest, 1.0F);
    for (int member = 0; member < rank.count; ++member) {
      ContextRank peer = own;
      peer.index = (own.index + member - rank.index % own.count + own.count) % own.count;
      auto next = rest.begin() + member * rows;
      for (int64_t sequence = 0; sequence < sequences; ++sequence) {
        for (const Range leaf : peer.parts_of(seq_len)) {
          for (int64_t left = leaf.size(); left > 0; --left) *next++ = static_cast<float>(left);
        }
      }
    }
  };
  return {
      parts.graph.constant(fmt::format("rest_of_leaf_on_{}_ranks", rank.count), rank.count * rows, 1, fill),
      rank.count * sequences * ceil_div(own.leaves, own.count)};
}

// `mlps` are the rank's, of `count`, and each one's width has at most so many `leaves`.
Experts experts_of(StageParts& parts, const std::string& name, const std::vector<Mlp>& mlps, int64_t count,
                   ExpertRank rank, int64_t leaves) {
  const ModelSpec& model = parts.model;
  const bool is_spread = rank.count > 1;
  Parameter in{.name = name + "in.weight", .placement = Placement::split_rows, .is_spread = is_spread};
  Parameter down{.name = name + "down.weight", .placement = Placement::split_columns, .is_spread = is_spread};
  for (const Mlp& mlp : mlps) {
    std::ranges::move(first_pieces(parts, mlp), std::back_inserter(in.pieces));
    down.pieces.push_back(parts.output_columns(mlp.name + "down", mlp.width, mlp.held));
  }
  for (Parameter* matrix : {&in, &down}) {
    for (Piece& piece : matrix->pieces) piece.tensor.leaves = leaves;
  }
  const auto bias = [&](const char* site, const Parameter& of, Placement placement) {
    return model.ffn_bias() ? parts.bias_of(name + site, of.pieces, placement, is_spread) : kNoValue;
  };
  return {parts.projection(in),
          bias("in", in, Placement::split_rows),
          parts.projection(down),
          bias("down", down, Placement::shared),
          kind_of(model.activation()),
          count,
          rank,
          parts.options.backward.overlaps,
          parts.options.packs_rows,
          token_leaves_of(parts, rank)};
}

class ExpertLayer {
 public:
  ExpertLayer(StageParts& parts, int64_t layer, std::string name)
      : parts_(parts),
        model_(parts.model),
        layer_(layer),
        name_(std::move(name)),
        shared_{name_ + "shared_", model_.shared_expert_width(), parts.slices.shared_ffn} {}

  // That of a shared expert with no gate, which is a plain MLP.
  std::string biased_output() const {
    return has_plain_shared() ? mlp_branch(parts_, shared_).biased_output : "";
  }

  ValueId apply(ValueId x) const {
    const ExpertRank rank = parts_.options.expert_rank;
    std::vector<Mlp> mlps;
    for (int64_t expert = rank.of(model_.experts()).begin; expert < rank.of(model_.experts()).end; ++expert)
      mlps.push_back(
          {fmt::format("{}experts.{}.", name_, expert), model_.expert_width(), parts_.slices.expert_ffn});
    const Routes routes = route(parts_.graph, x, router());
    const Experts experts =
        experts_of(parts_, name_ + "experts_", mlps, model_.experts(), rank, expert_leaves(model_));
    ValueId shared = kNoValue;
    const ValueId routed = mix_experts(parts_.graph, x, routes, experts, [&] { shared = shared_expert(x); });
    return add(parts_.graph, {shared, routed});
  }

 private:
  bool has_plain_shared() const { return shared_.width > 0 && !model_.shared_expert_gate(); }

  Router router_of(const std::string& site, int64_t experts, const RouterKind& kind) const {
    const StageOptions& options = parts_.options;
    return {.weight = parts_.whole(parts_.matrix(name_ + site, experts, model_.width()), Placement::shared),
            .kind = kind,
            .rows = routed_rows(options),
            .seq_len = options.context_rank.tokens_of(options.seq_len),
            .context_ranks = options.context_rank.count};
  }

  Router router() const {
    const int64_t experts = model_.experts();
    Router router = router_of(
        "router", experts,
        {model_.experts_per_token(), model_.router_scores() == proto::ROUTER_SCORES_SIGMOID,
         model_.renormalize_scores(), static_cast<float>(model_.routed_scale()), model_.expert_groups(),
         std::max(1, model_.groups_per_token()), model_.group_score() == proto::GROUP_SCORE_TWO_BEST});
    if (model_.router_bias())
      router.bias = parts_.whole({name_ + "router.bias", {experts}}, Placement::shared);
    if (model_.choice_bias())
      router.choice_bias =
          parts_.whole({.name = choice_bias_name(layer_), .shape = {experts}, .update = UpdateRule::balance},
                       Placement::same);
    if (!parts_.graph.training()) return router;
    router.balance =
        static_cast<float>(parts_.options.balance_loss / static_cast<double>(count_expert_layers(model_)));
    router.loads =
        parts_.graph.row_view(parts_.graph.expert_loads(model_.layers(), experts), {layer_, layer_ + 1});
    return router;
  }

  ValueId shared_expert(ValueId x) const {
    if (shared_.width == 0) return kNoValue;
    if (has_plain_shared()) return parts_.apply(mlp_branch(parts_, shared_), x, shared_.name + "ffn_in");
    // A gate is the router of a lone expert.
    const Routes routes = route(parts_.graph, x, router_of("shared_router", 1, {.is_sigmoid = true}));
    return mix_experts(parts_.graph, x, routes,
                       experts_of(parts_, name_ + "shared_expert_", {shared_}, 1, {}, model_.heads()));
  }

  StageParts& parts_;
  const ModelSpec& model_;
  int64_t layer_;
  std::string name_;
  Mlp shared_;
};

}  // namespace

Branch feed_forward_branch(StageParts& parts, int64_t layer, const std::string& name) {
  if (!has_experts(parts.model, layer))
    return mlp_branch(parts, {name, parts.model.ffn_width(), parts.slices.ffn});
  const ExpertLayer experts(parts, layer, name);
  return {{}, [experts](ValueId x) { return experts.apply(x); }, experts.biased_output()};
}

std::string choice_bias_name(int64_t layer) {
  return fmt::format("layers.{}.choice.bias", layer);
}

}  // namespace kerf
