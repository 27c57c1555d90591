#include "model/switches.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/error.h"
#include "core/file_names.h"
#include "model/presets.h"

namespace kerf {
namespace {

using proto::ModelConfig;

std::vector<proto::LayerConfig> entries_of(const ModelConfig& model) {
  if (model.pattern().empty()) return {{}};
  return {model.pattern().begin(), model.pattern().end()};
}

// Keys that have an effect only under some other switch.
struct Condition {
  std::vector<const char*> keys;
  bool holds;
  const char* needs;
};

std::vector<Condition> conditions_on(const ModelConfig& model) {
  const bool norms_inputs = model.norm_placement() == proto::NORM_PLACEMENT_PRE ||
                            model.norm_placement() == proto::NORM_PLACEMENT_DOUBLE;
  const bool is_parallel = model.block() == proto::BLOCK_PARALLEL;
  const bool is_sparse = model.experts() > 0 || model.has_active_params();
  return {
      {{"norm_bias"}, model.norm() == proto::NORM_LAYER, "model.norm=layer"},
      {{"residual_from_norm"}, norms_inputs && !is_parallel, "a serial block with a norm before each branch"},
      {{"shared_norm"}, norms_inputs && is_parallel, "a parallel block with a norm before its branches"},
      {{"rope"}, uses(model, proto::POSITION_ROPE), "model.position=rope"},
      {{"position_offset"}, model.position() == proto::POSITION_LEARNED, "model.position=learned"},
      {{"shaw_distance"}, uses(model, proto::POSITION_SHAW), "model.position=shaw"},
      {{"t5_buckets", "t5_distance"}, uses(model, proto::POSITION_T5), "model.position=t5"},
      {{"kv_rank", "q_rank", "value_dim", "latent_eps"}, model.latent(), "model.latent=true"},
      {{"experts_per_token", "expert_width", "shared_expert_width", "shared_expert_gate", "dense_layers",
        "router_scores", "router_bias", "choice_bias", "renormalize_scores", "routed_scale", "expert_groups"},
       is_sparse,
       "model.experts"},
      {{"shared_expert_gate"},
       !model.has_shared_expert_width() || model.shared_expert_width() > 0,
       "a model.shared_expert_width above 0"},
      {{"groups_per_token", "group_score"},
       is_sparse && model.expert_groups() > 1,
       "model.experts in model.expert_groups"},
  };
}

// A key of `asked` that merely repeats its default asks for nothing.
void drop_idle_keys(ModelConfig& model, const ModelConfig& asked) {
  const std::vector<proto::Difference> changed = proto::differences(ModelConfig{}, asked);
  for (const Condition& condition : conditions_on(model)) {
    if (condition.holds) continue;
    for (const std::string key : condition.keys) {
      for (const proto::Difference& set : changed) {
        if (set.key != key && !set.key.starts_with(key + ".")) continue;
        throw InputError("model.{}={} has no effect without {}; leave it out", set.key, set.after,
                         condition.needs);
      }
      ModelConfig::GetReflection()->ClearField(&model, ModelConfig::descriptor()->FindFieldByName(key));
    }
  }
}

void lay_over(ModelConfig& lower, const ModelConfig& upper) {
  if (upper.rope().has_fraction() && lower.has_rope()) lower.mutable_rope()->clear_dims();
  proto::overlay(lower, upper);
}

bool has_original_positions(proto::RopeScaling scaling) {
  return scaling != proto::ROPE_SCALING_NONE && scaling != proto::ROPE_SCALING_LINEAR;
}

void check_rope(const ModelSpec& model, const proto::RopeConfig& asked, const proto::RopeConfig& rope) {
  const std::string scaling =
      proto::text_of(rope, proto::RopeConfig::descriptor()->FindFieldByName("scaling"));
  for (const proto::Difference& key : proto::differences(asked, rope)) {
    if ((key.after != "unset" && key.after != "[]") || key.key == "fraction") continue;
    throw InputError("model.rope.{}={} has no effect with model.rope.scaling={}; leave it out", key.key,
                     key.before, scaling);
  }
  if (rope.dims() % 2 != 0) {
    throw InputError(
        "RoPE rotates pairs, but would rotate {} dimensions; give an even model.head_dim or model.rope.dims",
        rope.dims());
  }
  if (!model.latent() && rope.dims() > model.head_dim()) {
    throw InputError("model.rope.dims={} is more than model.head_dim={}", rope.dims(), model.head_dim());
  }
  if (rope.scaling() != proto::ROPE_SCALING_NONE && !rope.has_factor()) {
    throw InputError("model.rope.scaling={} needs model.rope.factor", scaling);
  }
  if (rope.scaling() == proto::ROPE_SCALING_LONGROPE &&
      (2 * rope.short_factors_size() != rope.dims() || 2 * rope.long_factors_size() != rope.dims())) {
    throw InputError(
        "longrope needs a factor for each of the {} pairs in both model.rope.short_factors and "
        "model.rope.long_factors, which have {} and {}",
        rope.dims() / 2, rope.short_factors_size(), rope.long_factors_size());
  }
  if (!has_original_positions(rope.scaling())) return;
  if (!rope.has_original_positions()) {
    throw InputError("model.rope.scaling={} needs model.rope.original_positions", scaling);
  }
  if (rope.fast_turns() < rope.slow_turns()) {
    throw InputError("model.rope.fast_turns={} is less than model.rope.slow_turns={}", rope.fast_turns(),
                     rope.slow_turns());
  }
}

void check_layers(const ModelSpec& model) {
  bool has_window = false;
  for (const proto::LayerConfig& entry : entries_of(model)) {
    if (entry.has_position() && is_absolute(entry.position())) {
      throw InputError(
          "an entry of model.pattern has a position that is added to the embedding; set it as "
          "model.position");
    }
    const LayerSpec layer = layer_under(model, entry);
    if (entry.dense() && model.experts() == 0)
      throw InputError(
          "an entry of model.pattern has dense=true, which has no effect without model.experts; leave it "
          "out");
    if (entry.has_rope() && !layer.has_rope()) {
      throw InputError("an entry of model.pattern has rope keys, but its position is not rope");
    }
    if (layer.has_rope()) check_rope(model, entry.rope(), layer.rope());
    if (entry.stride() > 0 && layer.window() == 0) {
      throw InputError("an entry of model.pattern has a stride but no window, so it sees every key already");
    }
    has_window = has_window || layer.window() > 0;
  }
  if (model.stride() > 0 && !has_window) {
    throw InputError("model.stride={} needs model.window: without one, a query sees every key already",
                     model.stride());
  }
  if (model.has_t5_buckets() && model.t5_distance() <= model.t5_buckets() / 2) {
    throw InputError(
        "model.t5_distance={} must be more than half of model.t5_buckets={}, which hold one distance each",
        model.t5_distance(), model.t5_buckets());
  }
}

// Which dimensions are rotated, and in what pairs. Only that is tied to the weights.
proto::RopeConfig without_angles(const proto::RopeConfig& rope) {
  proto::RopeConfig rest;
  if (rope.has_dims()) rest.set_dims(rope.dims());
  if (rope.has_fraction()) rest.set_fraction(rope.fraction());
  if (rope.has_pairs()) rest.set_pairs(rope.pairs());
  return rest;
}

// Another scaling starts from its own defaults, and another factor gives another amplitude.
void change_angles(proto::RopeConfig& rope, proto::RopeConfig asked, int trained_positions) {
  if (asked.has_scaling() && asked.scaling() != rope.scaling()) {
    proto::RopeConfig fresh = without_angles(rope);
    fresh.set_base(rope.base());
    if (has_original_positions(asked.scaling()))
      fresh.set_original_positions(rope.has_original_positions() ? rope.original_positions()
                                                                 : trained_positions);
    rope = fresh;
  }
  const bool has_usual_amplitude = std::abs(rope.amplitude() - usual_amplitude(rope)) < 1e-12;
  if (asked.has_factor() && asked.factor() != rope.factor() && has_usual_amplitude) rope.clear_amplitude();
  asked.clear_dims();
  asked.clear_fraction();
  asked.clear_pairs();
  proto::overlay(rope, asked);
}

void settle_groups(ModelSpec& model) {
  const int groups = model.expert_groups();
  if (model.experts() % groups != 0)
    throw InputError("model.expert_groups={} does not divide model.experts={}", groups, model.experts());
  if (!model.has_groups_per_token()) model.set_groups_per_token((groups + 1) / 2);
  if (model.groups_per_token() > groups)
    throw InputError("model.groups_per_token={} is more than model.expert_groups={}",
                     model.groups_per_token(), groups);
  const int size = model.experts() / groups;
  if (model.groups_per_token() * size < model.experts_per_token()) {
    throw InputError(
        "model.groups_per_token={} leaves only {} of the experts, fewer than model.experts_per_token={}",
        model.groups_per_token(), model.groups_per_token() * size, model.experts_per_token());
  }
  if (size == 1 && model.group_score() == proto::GROUP_SCORE_TWO_BEST)
    throw InputError(
        "model.group_score=two_best needs two experts a group, and model.expert_groups={} leaves one",
        groups);
}

void settle_experts(ModelSpec& model) {
  if (!model.has_experts_per_token())
    model.set_experts_per_token(std::min(kUsualExpertsPerToken, model.experts()));
  const int chosen = model.experts_per_token();
  if (chosen > model.experts())
    throw InputError("model.experts_per_token={} is more than model.experts={}", chosen, model.experts());
  if (!model.has_expert_width())
    model.set_expert_width(static_cast<int>(round_up(ceil_div(model.ffn_width(), chosen), 16)));
  if (!model.has_shared_expert_width())
    model.set_shared_expert_width(model.shared_expert_gate() ? model.ffn_width() : 0);
  if (model.shared_expert_width() == 0) model.clear_shared_expert_gate();
  // A lone expert's weight would always be 1, and the router would learn nothing.
  if (!model.has_renormalize_scores()) model.set_renormalize_scores(chosen > 1);
  if (model.expert_groups() > 1) settle_groups(model);
  if (count_expert_layers(model) == 0) {
    throw InputError(
        "model.{} leaves none of the {} layers with experts; for a dense model, leave out model.experts",
        model.dense_layers() >= model.layers() ? fmt::format("dense_layers={}", model.dense_layers())
                                               : "pattern",
        model.layers());
  }
}

void settle_latents(ModelSpec& model) {
  if (model.kv_heads() != model.heads()) {
    throw InputError(
        "model.kv_heads={} makes no sense with model.latent=true, where each head expands keys of its own",
        model.kv_heads());
  }
  if (model.qk_norm() != proto::QK_NORM_OFF) {
    throw InputError(
        "model.qk_norm makes no sense with model.latent=true: the latents are normed already, and normed "
        "keys could not be cached as latents");
  }
  if (!model.has_kv_rank()) model.set_kv_rank(std::min(4 * model.head_dim(), model.width()));
  if (!model.has_value_dim()) model.set_value_dim(model.head_dim());
}

}  // namespace

bool uses(const ModelConfig& model, proto::Position position) {
  return std::ranges::any_of(entries_of(model), [&](const proto::LayerConfig& entry) {
    return (entry.has_position() ? entry.position() : model.position()) == position;
  });
}

ModelConfig with_preset(const ModelConfig& asked) {
  ModelConfig model = preset_switches(asked.preset());
  if (asked.latent()) model.clear_kv_heads();
  // A preset's pattern gives way to a position that its entries do not fit.
  if (asked.has_position() && asked.position() != proto::POSITION_ROPE) {
    for (proto::LayerConfig& entry : *model.mutable_pattern()) entry.clear_rope();
  }
  lay_over(model, asked);
  proto::follow_leaders(model);
  drop_idle_keys(model, asked);
  return model;
}

void settle_switches(ModelSpec& model) {
  // Post-norm keeps the stream at full size, beside which branches drawn at the usual size are too faint to
  // learn.
  if (!model.has_init_std() && model.norm_placement() == proto::NORM_PLACEMENT_POST)
    model.set_init_std(1 / std::sqrt(model.width()));
  proto::fill_defaults(model);
  drop_idle_keys(model, {});
  if (!model.has_final_norm()) model.set_final_norm(model.norm_placement() != proto::NORM_PLACEMENT_POST);
  if (!model.has_embedding_width()) model.set_embedding_width(model.width());
  if (model.has_rope()) {
    const proto::RopeConfig asked = model.rope();
    settle_rope(model, *model.mutable_rope());
    check_rope(model, asked, model.rope());
  }
  if (model.experts() > 0) settle_experts(model);
  if (model.latent()) settle_latents(model);
  if (!model.has_score_scale()) {
    model.set_score_scale(1 / std::sqrt(model.head_dim() + (model.latent() ? model.rope().dims() : 0)));
  }
  check_layers(model);
}

ModelConfig over_loaded(const ModelSpec& loaded, const ModelConfig& asked) {
  if (asked.has_preset() && asked.preset() != loaded.preset()) {
    const auto* key = ModelConfig::descriptor()->FindFieldByName("preset");
    throw InputError("model.preset={}, but {} is a {} model; leave the key out", proto::text_of(asked, key),
                     asked.from(), proto::text_of(loaded, key));
  }
  // The loaded keys that `asked` leaves idle are dropped, so that the change of architecture is what is
  // reported.
  ModelConfig model = loaded;
  if (model.has_rope() && asked.has_rope()) {
    // As in Gemma 3, the layers that see the whole context may have a RoPE of their own. It is the one that a
    // longer context is about.
    bool is_taken = false;
    for (proto::LayerConfig& entry : *model.mutable_pattern()) {
      if (!asked.pattern().empty() || !entry.has_rope() || layer_under(loaded, entry).window() > 0) continue;
      change_angles(*entry.mutable_rope(), asked.rope(), loaded.max_positions());
      is_taken = true;
    }
    if (!is_taken) change_angles(*model.mutable_rope(), asked.rope(), loaded.max_positions());
  }
  ModelConfig rest = asked;
  if (asked.has_rope() && model.has_rope()) *rest.mutable_rope() = without_angles(asked.rope());
  lay_over(model, rest);
  drop_idle_keys(model, asked);
  return model;
}

std::string as_written(const ModelConfig& keys, const proto::Difference& change) {
  std::string changed = fmt::format("model.{}={}", change.key, change.after);
  const auto* field = ModelConfig::descriptor()->FindFieldByName(change.key.substr(0, change.key.find('.')));
  const auto is_written = [&](const google::protobuf::FieldDescriptor* key) {
    return key != nullptr && !key->is_repeated() && ModelConfig::GetReflection()->HasField(keys, key);
  };
  if (change.key == "rope.dims" && keys.rope().has_fraction() && !keys.rope().has_dims())
    return fmt::format("model.rope.fraction={} gives {}", keys.rope().fraction(), changed);
  if (field == nullptr || is_written(field)) return changed;
  std::vector<std::string> causes{std::string(field->options().GetExtension(proto::rule).follows()),
                                  "preset"};
  if (is_among(change.key, {"layers", "width"})) causes = {"params", "active_params", "aspect_ratio"};
  if (is_among(change.key, {"experts", "expert_width"}))
    causes = {"params", "active_params", "ffn_width", "preset"};
  if (is_among(change.key, {"heads", "kv_heads", "head_dim"}))
    causes = {"heads", "head_dim", "params", "preset"};
  std::vector<std::string> written;
  for (const std::string& cause : causes) {
    if (const auto* key = ModelConfig::descriptor()->FindFieldByName(cause); is_written(key))
      written.push_back(fmt::format("model.{}={}", cause, proto::text_of(keys, key)));
  }
  return written.empty() ? changed : fmt::format("{} gives {}", fmt::join(written, " with "), changed);
}

std::optional<proto::Difference> change_to_loaded(const ModelSpec& loaded, const ModelSpec& model) {
  const auto without_any_angles = [](ModelSpec spec) {
    if (spec.has_rope()) *spec.mutable_rope() = without_angles(spec.rope());
    for (proto::LayerConfig& entry : *spec.mutable_pattern()) {
      if (entry.has_rope()) *entry.mutable_rope() = without_angles(entry.rope());
    }
    return spec;
  };
  ModelSpec before = without_any_angles(loaded);
  before.set_vocab(std::max(loaded.vocab(), model.vocab()));
  return architecture_change(before, without_any_angles(model));
}

}  // namespace kerf
