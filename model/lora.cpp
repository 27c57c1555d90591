#include "model/lora.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "core/error.h"
#include "model/huggingface/config.h"
#include "model/huggingface/tensors.h"
#include "model/stage.h"

namespace kerf {
namespace {

bool is_fused_in_transformers(const ModelSpec& model, proto::LoraTarget first) {
  if (huggingface::export_obstacle(model)) return false;
  return std::ranges::any_of(huggingface::file_tensors(huggingface::family_for(model), model),
                             [&](const huggingface::FileTensor& tensor) {
                               return tensor.parts.size() > 1 &&
                                      lora_target_of(tensor.parts.front()) == first;
                             });
}

bool is_of_mlp(proto::LoraTarget target) {
  return target == proto::LORA_TARGET_GATE || target == proto::LORA_TARGET_UP ||
         target == proto::LORA_TARGET_DOWN;
}

std::string site_of_a(const ModelSpec& model, proto::LoraTarget target) {
  const bool is_k_or_v = target == proto::LORA_TARGET_K || target == proto::LORA_TARGET_V;
  if (model.lora().fuse_gate_up() && (target == proto::LORA_TARGET_GATE || target == proto::LORA_TARGET_UP))
    return "gate_up";
  if (model.latent()) return is_k_or_v ? "kv" : proto::word_for(target);
  return model.lora().fuse_qkv() && (is_k_or_v || target == proto::LORA_TARGET_Q) ? "qkv"
                                                                                  : proto::word_for(target);
}

}  // namespace

proto::LoraConfig settle_lora(const ModelSpec& base, proto::LoraConfig lora) {
  constexpr int kUsualRank = 16;
  lora.clear_from();
  if (!lora.has_rank()) lora.set_rank(kUsualRank);
  if (!lora.has_alpha()) lora.set_alpha(2.0 * lora.rank());
  lora.set_dropout(lora.dropout());
  if (base.latent() && lora.fuse_qkv())
    throw InputError(
        "model.lora.fuse_qkv makes no sense with latent attention, whose q has another input than k and v");
  if (!lora.has_fuse_qkv()) lora.set_fuse_qkv(is_fused_in_transformers(base, proto::LORA_TARGET_Q));
  if (!lora.has_fuse_gate_up())
    lora.set_fuse_gate_up(base.experts() == 0 && is_fused_in_transformers(base, proto::LORA_TARGET_GATE));

  std::set<proto::LoraTarget> present;
  std::set<int> targets(lora.targets().begin(), lora.targets().end());
  for (const LogicalTensor& tensor : logical_tensors(base)) {
    const std::optional<proto::LoraTarget> target = lora_target_of(tensor);
    if (!target || (base.experts() > 0 && is_of_mlp(*target))) continue;
    present.insert(*target);
    if (lora.targets().empty() && tensor.name.starts_with("layers.")) targets.insert(*target);
  }
  lora.clear_targets();
  for (const int number : targets) {
    const auto target = static_cast<proto::LoraTarget>(number);
    lora.add_targets(target);
    if (present.contains(target)) continue;
    if (base.experts() > 0 && is_of_mlp(target))
      throw InputError(
          "an adapter of {} is asked for, but in a model with experts LoRA adapts only attention's matrices",
          proto::word_for(target));
    std::vector<std::string> words(present.size());
    std::ranges::transform(present, words.begin(),
                           [](proto::LoraTarget each) { return proto::word_for(each); });
    throw InputError("model.lora.targets has {}, and this model has only {}", proto::word_for(target),
                     fmt::join(words, ", "));
  }
  return lora;
}

std::optional<proto::LoraTarget> lora_target_of(const LogicalTensor& tensor) {
  constexpr std::string_view kKind = ".weight";
  if (tensor.is_vector() || !tensor.name.ends_with(kKind)) return std::nullopt;
  const std::string path = tensor.name.substr(0, tensor.name.size() - kKind.size());
  const std::string site = path.substr(path.rfind('.') + 1);
  const auto target = proto::value_of_word<proto::LoraTarget>(site);
  return proto::word_for(target) == site ? std::optional(target) : std::nullopt;
}

std::optional<LoraPair> lora_pair_of(const ModelSpec& model, const LogicalTensor& weight) {
  if (!has_adapter(model)) return std::nullopt;
  const std::optional<proto::LoraTarget> target = lora_target_of(weight);
  if (!target || std::ranges::count(model.lora().targets(), *target) == 0) return std::nullopt;
  const std::string path = weight.name.substr(0, weight.name.rfind('.'));
  const std::string layer = path.substr(0, path.rfind('.') + 1);
  const int64_t rank = model.lora().rank();
  const int64_t inputs = weight.shape.back();
  // Uniform within ±1 / sqrt(inputs).
  const auto spread = static_cast<float>(1 / std::sqrt(3.0 * static_cast<double>(inputs)));
  return LoraPair{{.name = layer + site_of_a(model, *target) + ".lora_a",
                   .shape = {rank, inputs},
                   .initial_std = spread,
                   .is_uniform = true,
                   .leaves = weight.leaves},
                  {.name = path + ".lora_b", .shape = {weight.shape.front(), rank}, .leaves = weight.leaves}};
}

bool is_of_adapter(const LogicalTensor& tensor) {
  return tensor.name.ends_with(".lora_a") || tensor.name.ends_with(".lora_b");
}

}  // namespace kerf
