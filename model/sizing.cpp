#include "model/sizing.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>
#include <optional>
#include <span>
#include <vector>

#include "core/error.h"
#include "core/units.h"
#include "model/stage.h"
#include "model/switches.h"

namespace kerf {
namespace {

constexpr int kMostLayers = 4096;
constexpr int kMostExperts = 4096;
constexpr int kMostWidth = 262144;
constexpr int kMostFfnWidth = 4194304;
constexpr double kMostRatioMiss = 3;  // by which the count may deepen a model

struct Request {
  proto::ModelConfig keys;  // over their preset
  std::optional<double> ffn_ratio;
  bool chooses_experts = true;  // their number, if the keys have both counts

  // The layers and the width are chosen so that this part of the parameters comes to `wanted`.
  int64_t ParameterCounts::* counted = &ParameterCounts::total;
  int64_t wanted = 0;  // 0: any number
};

int usual_head_dim(int width) {
  if (width >= 2048) return 128;
  if (width >= 256) return 64;
  return width >= 64 ? 32 : 16;
}

// The widths that kerf may choose are multiples of this: whole heads in whole groups, of a size that is a
// multiple of 8 if there is a choice.
int64_t width_unit(const proto::ModelConfig& config) {
  if (config.has_heads()) return config.has_head_dim() ? 8 : int64_t{8} * config.heads();
  return int64_t{config.has_head_dim() ? config.head_dim() : 8} * std::max(1, config.kv_heads());
}

int choose_heads(const ModelSpec& model) {
  const int width = model.width();
  if (model.has_head_dim()) {
    if (width % model.head_dim() == 0) return width / model.head_dim();
    throw InputError("model.head_dim={} does not divide model.width={}; set model.heads too",
                     model.head_dim(), width);
  }
  const auto fits = [&](int head_dim) { return width % (head_dim * std::max(1, model.kv_heads())) == 0; };
  if (const int half = usual_head_dim(width) / 2; !fits(2 * half) && fits(half)) return width / half;
  for (int head_dim = usual_head_dim(width); head_dim >= 2; head_dim -= 2) {
    if (fits(head_dim)) return width / head_dim;
  }
  throw InputError(
      "model.width={} does not split into heads of an even size; set model.heads and model.head_dim", width);
}

// Where only a count is asked for, a wide model's ffn is rounded coarsely, so that its slices stay aligned.
int choose_ffn_width(const Request& request, int width) {
  const proto::ModelConfig& keys = request.keys;
  const double exact = width * request.ffn_ratio.value_or(is_gated(keys.activation()) ? 8.0 / 3 : 4);
  if (!request.ffn_ratio && !is_gated(keys.activation())) return 4 * width;
  if (width < 2048 || request.wanted == 0 || keys.has_width())
    return static_cast<int>(
        round_up(static_cast<int64_t>(std::ceil(exact - 1e-6)), width >= 2048 ? 128 : 64));
  const int step = std::min(1024, static_cast<int>(std::bit_floor(static_cast<unsigned>(width))) / 8);
  return step * static_cast<int>(std::clamp<double>(std::round(exact / step), 1, kMostFfnWidth / 1024.0));
}

// Everything that follows from the layers and the width.
ModelSpec with_shape(const Request& request, int layers, int width) {
  ModelSpec model = request.keys;
  model.set_layers(layers);
  model.set_width(width);
  if (!model.has_heads()) model.set_heads(choose_heads(model));
  if (!model.has_kv_heads()) model.set_kv_heads(model.heads());
  if (!model.has_head_dim()) {
    if (width % model.heads() != 0) {
      throw InputError("model.heads={} does not divide model.width={}; set model.head_dim too", model.heads(),
                       width);
    }
    model.set_head_dim(width / model.heads());
  }
  if (!model.has_ffn_width()) model.set_ffn_width(choose_ffn_width(request, width));
  if (model.heads() % model.kv_heads() != 0) {
    throw InputError("model.kv_heads={} does not divide model.heads={}", model.kv_heads(), model.heads());
  }
  settle_switches(model);
  model.clear_from();
  model.clear_params();
  model.clear_active_params();
  model.clear_aspect_ratio();
  return model;
}

int nearest_layers(double layers) {
  return static_cast<int>(std::clamp<double>(std::round(layers), 1, kMostLayers));
}

// How often `liked` must be halved to divide `size`.
double halvings(int size, int liked) {
  return std::log2(liked) - std::log2(std::gcd(size, liked));
}

// What a shape that kernels or tensor degrees dislike costs, as the logarithm of a miss in the aspect ratio.
double awkwardness(const proto::ModelConfig& keys, const ModelSpec& model) {
  const int width = model.width();
  const int liked_size = std::min(64, usual_head_dim(width));
  double cost = 0.15 * halvings(width, liked_size);
  if (!keys.has_head_dim()) cost += 0.1 * halvings(model.head_dim(), liked_size);
  if (keys.has_heads() || width < 256) return cost;
  // From here, widths in steps of 1024 win unless they miss the ratio by more than a factor of 1.5.
  if (width >= 4096) return cost + 0.4 * halvings(model.heads(), 8);
  return cost + 0.1 * halvings(model.heads(), width >= 1024 ? 4 : 2);
}

// The lesser is the better.
struct Candidate {
  double excess = std::numeric_limits<double>::infinity();  // of the count's error, over the tolerance
  double miss = 0;
  int width = 0;
  int layers = 0;

  auto operator<=>(const Candidate&) const = default;
};

// The best depth for a width, and how far that is from what was asked. Of the first n layers,
// `dense_among[n]` lack the experts that others have.
Candidate try_width(const Request& request, std::span<const int> dense_among, int width) {
  const proto::ModelConfig& keys = request.keys;
  const double ideal_layers = width / (keys.has_aspect_ratio() ? keys.aspect_ratio() : kUsualAspectRatio);
  const ModelSpec shallow = with_shape(request, 1, width);
  const double shape_miss = awkwardness(keys, shallow);
  const auto miss = [&](int layers) { return shape_miss + std::abs(std::log(ideal_layers / layers)); };
  int shallowest = 1;
  while (shallowest < kMostLayers && dense_among[shallowest] == shallowest) ++shallowest;
  if (request.wanted == 0) {
    const int layers = keys.has_layers() ? keys.layers() : std::max(shallowest, nearest_layers(ideal_layers));
    return {0, miss(layers), width, layers};
  }

  // As shares of the count asked for.
  const auto share_in = [&](const ModelSpec& model) {
    return static_cast<double>(parameter_counts(model).*request.counted) /
           static_cast<double>(request.wanted);
  };
  ModelSpec deeper = with_shape(request, 2, width);
  const double first = share_in(shallow);
  const double further = share_in(deeper) - first;
  deeper.set_dense_layers(1);
  const double more_if_dense = dense_among.back() > 0 ? share_in(deeper) - first - further : 0;
  const auto share_of = [&](int layers) {
    return first + (layers - 1) * further + dense_among[layers] * more_if_dense;
  };
  const auto layers_for = [&](double share) {
    if (keys.has_layers()) return keys.layers();
    int layers = shallowest;
    while (layers < kMostLayers && share_of(layers) + share_of(layers + 1) <= 2 * share) ++layers;
    return layers;
  };

  // Where embeddings take the budget, only dozens of tiny layers could make up the count.
  const bool is_free = !keys.has_layers() && !keys.has_width();
  const int deepest =
      is_free ? std::max(shallowest, nearest_layers(kMostRatioMiss * ideal_layers + 1)) : kMostLayers;
  const int last = std::min(deepest, layers_for(1 + kCountTolerance));
  Candidate best;
  for (int layers = std::min(deepest, layers_for(1 - kCountTolerance)); layers <= last; ++layers) {
    // Loss is flat in the aspect ratio, so the count matters more.
    constexpr double kCountWeight = 2;
    const double error = std::abs(share_of(layers) - 1);
    best = std::min(
        best, {std::max(0.0, error - kCountTolerance), kCountWeight * error + miss(layers), width, layers});
  }
  return best;
}

Candidate choose_shape(Request request) {
  proto::ModelConfig& keys = request.keys;
  std::vector<int> dense_among(kMostLayers + 1);
  for (int layer = 0; layer < kMostLayers && keys.experts() > 0; ++layer)
    dense_among[layer + 1] = dense_among[layer] + (has_experts(keys, layer) ? 0 : 1);
  keys.clear_dense_layers();
  // Otherwise layers hardly differ in size, so the first entry of the pattern stands for all.
  if (keys.pattern_size() > 1) keys.mutable_pattern()->DeleteSubrange(1, keys.pattern_size() - 1);
  if (keys.pattern_size() > 0) keys.mutable_pattern(0)->clear_dense();
  keys.clear_stride();  // which may be meant for a later entry's window
  if (keys.has_width()) return try_width(request, dense_among, keys.width());

  Candidate best;
  std::string refusal = fmt::format("no width up to {} fits the model's heads; set model.width", kMostWidth);
  const int64_t unit = width_unit(keys);
  // At most 32 widths to an octave: they are 3% apart, and so their counts 6%.
  for (uint64_t units = 1; unit * units <= kMostWidth;
       units += std::max<uint64_t>(1, std::bit_floor(units) / 32)) {
    const auto width = static_cast<int>(unit * units);
    // Any other would leave heads of 8, or of an odd size such as 22.
    if (request.wanted > 0 && !keys.has_heads() && !keys.has_head_dim() &&
        width % (16 * std::max(1, keys.kv_heads())) != 0)
      continue;
    try {
      const Candidate candidate = try_width(request, dense_among, width);
      best = std::min(best, candidate);
      // Even the shallowest is too large, and it is only worse from here.
      if (candidate.excess > best.excess + 1) break;
    } catch (const InputError& fault) {
      refusal = fault.what();  // a narrow model's heads may be too small, as for its rope.dims
    }
  }
  if (best.width == 0) throw InputError("{}", refusal);
  return best;
}

ModelSpec meet_count(const Request& request) {
  const proto::ModelConfig& keys = request.keys;
  if (keys.has_layers() && keys.has_width()) return with_shape(request, keys.layers(), keys.width());
  if (request.wanted == 0 && !keys.has_layers() && !keys.has_width()) {
    throw InputError(
        "the model has no size; set model.params, or model.layers and model.width, or model.from");
  }
  const Candidate shape = choose_shape(request);
  return with_shape(request, shape.layers, shape.width);
}

int chosen_experts(const proto::ModelConfig& keys) {
  return keys.has_experts_per_token() ? keys.experts_per_token() : kUsualExpertsPerToken;
}

// The active count gives the shape, and as many experts as it takes make up the total.
ModelSpec with_enough_experts(Request request) {
  proto::ModelConfig& keys = request.keys;
  const int groups = keys.expert_groups();
  const int least = groups * std::max(chosen_experts(keys), 2);
  keys.set_experts(least);
  // A router grows with its experts, so the second round has a better guess.
  ModelSpec model;
  for (int round = 0; round < 2; ++round) {
    model = meet_count(request);
    const ParameterCounts counts = parameter_counts(model);
    const double each = static_cast<double>(counts.total - counts.outside_experts) / model.experts();
    const double wanted = model.experts() + static_cast<double>(keys.params() - counts.total) / each;
    const int most = kMostExperts / groups;
    keys.set_experts(
        std::max(least, groups * static_cast<int>(std::clamp<double>(std::round(wanted / groups), 1, most))));
  }
  return with_shape(request, model.layers(), model.width());
}

// The two counts differ by the idle experts, which tells how much all experts have, and so what is left for
// the rest. That gives the shape, and the experts' width makes up the total.
ModelSpec with_wide_enough_experts(Request request) {
  proto::ModelConfig& keys = request.keys;
  const int idle = keys.experts() - chosen_experts(keys);
  const double in_experts =
      static_cast<double>(keys.params() - keys.active_params()) * keys.experts() / std::max(1, idle);
  request.counted = &ParameterCounts::outside_experts;
  request.wanted = keys.params() - std::llround(in_experts);
  if (idle <= 0 || request.wanted <= 0) {
    throw InputError(
        "with {} of {} experts chosen, more than model.active_params={} of model.params={} are active; raise "
        "it, or leave out model.experts",
        chosen_experts(keys), keys.experts(), format_count(keys.active_params()),
        format_count(keys.params()));
  }
  const ModelSpec model = meet_count(request);
  const ParameterCounts counts = parameter_counts(model);
  const double exact =
      model.expert_width() * in_experts / static_cast<double>(counts.total - counts.outside_experts);
  const double step = exact >= 1024 ? 64 : 8;
  keys.set_expert_width(
      static_cast<int>(std::clamp<double>(step * std::round(exact / step), step, kMostFfnWidth)));
  return with_shape(request, model.layers(), model.width());
}

ModelSpec meet(Request request) {
  const proto::ModelConfig& keys = request.keys;
  request.wanted = keys.params();
  if (!keys.has_active_params()) return meet_count(request);
  if (keys.has_params() && keys.params() <= keys.active_params()) {
    throw InputError("model.active_params={} must be less than model.params={}, which counts every expert",
                     format_count(keys.active_params()), format_count(keys.params()));
  }
  request.counted = &ParameterCounts::active;
  request.wanted = keys.active_params();
  if (keys.has_params() && request.chooses_experts) return with_enough_experts(request);
  if (keys.experts() == 0)
    throw InputError(
        "model.active_params is for a model with experts; set model.experts, or for a dense one only "
        "model.params");
  return keys.has_params() && !keys.has_expert_width() ? with_wide_enough_experts(request)
                                                       : meet_count(request);
}

Request request_for(const proto::ModelConfig& asked) {
  return {.keys = with_preset(asked), .chooses_experts = !asked.has_experts()};
}

}  // namespace

ModelSpec size_model(const proto::ModelConfig& asked) {
  return meet(request_for(asked));
}

ModelSpec size_model_at(const proto::ModelConfig& asked, double aspect_ratio) {
  const ModelSpec model = size_model(asked);
  Request request = request_for(asked);
  proto::ModelConfig& keys = request.keys;
  if ((!keys.has_params() && !keys.has_active_params()) || (keys.has_layers() && keys.has_width())) {
    keys.set_params(count_parameters(model));
    if (keys.has_active_params()) keys.set_active_params(parameter_counts(model).active);
  }
  keys.set_aspect_ratio(aspect_ratio);
  keys.clear_layers();
  if (!keys.has_width()) return meet(request);

  // Sizes that were given beside a width go with it.
  keys.clear_width();
  if (keys.has_heads()) keys.set_head_dim(model.head_dim());
  keys.clear_heads();
  if (model.kv_heads() == model.heads()) keys.clear_kv_heads();
  if (keys.has_ffn_width()) request.ffn_ratio = static_cast<double>(model.ffn_width()) / model.width();
  keys.clear_ffn_width();
  if (model.embedding_width() == model.width()) keys.clear_embedding_width();
  return meet(request);
}

proto::ModelConfig with_sizes_of(proto::ModelConfig asked, const proto::ModelConfig& stored) {
  const bool asks_the_same = asked.params() == stored.params() &&
                             asked.active_params() == stored.active_params() &&
                             asked.aspect_ratio() == stored.aspect_ratio() &&
                             (!asked.has_layers() || asked.layers() == stored.layers()) &&
                             (!asked.has_width() || asked.width() == stored.width());
  const bool has_count = asked.has_params() || asked.has_active_params();
  if (!asks_the_same || !(has_count || asked.has_layers() || asked.has_width())) return asked;
  if (asked.has_params() && asked.has_active_params()) {
    if (!asked.has_experts()) asked.set_experts(stored.experts());
    if (!asked.has_expert_width()) asked.set_expert_width(stored.expert_width());
  }
  if (has_count && !asked.has_width() && !asked.has_ffn_width()) asked.set_ffn_width(stored.ffn_width());
  asked.set_layers(stored.layers());
  asked.set_width(stored.width());
  return asked;
}

}  // namespace kerf
