#include "model/huggingface/peft.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <set>

#include "core/error.h"
#include "core/file_names.h"
#include "core/hub_cache.h"
#include "core/input_limits.h"
#include "model/huggingface/config.h"
#include "model/lora.h"

namespace kerf::huggingface {
namespace {

// Whether kerf computes what PEFT would under that setting. Which modules have an adapter is told by the
// tensors. PEFT keeps adding variants, so a key that is not known here must be switched off.
bool is_honoured(const std::string& key, const nlohmann::json& value) {
  if (key == "peft_type") return value == "LORA";
  if (key == "task_type") return value == "CAUSAL_LM" || value.is_null();
  if (key == "bias") return value == "none";
  // The others, such as pissa, take the adapter's start out of the base's weights.
  if (key == "init_lora_weights")
    return value.is_boolean() || value == "gaussian" || value == "eva" || value == "orthogonal";
  return is_among(key, {"r", "lora_alpha", "lora_dropout", "use_rslora", "target_modules", "exclude_modules",
                        "layers_to_transform", "layers_pattern", "fan_in_fan_out", "base_model_name_or_path",
                        "revision", "auto_mapping", "peft_version", "inference_mode", "megatron_core",
                        "qalora_group_size", "eva_config", "runtime_config"}) ||
         value.empty() || value == false;
}

// The ends of their paths that PEFT takes for the targets. vLLM wants the last word alone.
std::set<std::string> target_modules_of(const ModelSpec& model) {
  const std::vector<PeftModule> modules = peft_modules(model);
  const auto is_target = [&](const PeftModule& module) {
    return std::ranges::any_of(module.weight.parts, [&](const LogicalTensor& part) {
      return lora_pair_of(model, part).has_value();
    });
  };
  const auto last_word = [](const std::string& path) { return path.substr(path.rfind('.') + 1); };
  std::set<std::string> spared;
  for (const PeftModule& module : modules) {
    if (!is_target(module)) spared.insert(last_word(module.path()));
  }
  std::set<std::string> ends;
  for (const PeftModule& module : modules) {
    const std::string path = module.path();
    if (!is_target(module)) continue;
    ends.insert(spared.contains(last_word(path)) ? path.substr(path.rfind('.', path.rfind('.') - 1) + 1)
                                                 : last_word(path));
  }
  return ends;
}

}  // namespace

std::vector<PeftModule> peft_modules(const ModelSpec& model) {
  const ModelSpec base = without_adapter(model);
  std::vector<PeftModule> modules;
  for (FileTensor& tensor : file_tensors(family_for(base), base)) {
    if (lora_target_of(tensor.parts.front())) modules.push_back({std::move(tensor)});
  }
  return modules;
}

std::vector<FileTensor> peft_tensors(const ModelSpec& model) {
  std::vector<FileTensor> tensors;
  for (const PeftModule& module : peft_modules(model)) {
    FileTensor a{module.name_of('A')};
    FileTensor b{.name = module.name_of('B'), .groups = module.weight.groups};
    for (const LogicalTensor& part : module.weight.parts) {
      const std::optional<LoraPair> pair = lora_pair_of(model, part);
      b.parts.push_back(pair ? pair->b : LogicalTensor{"", {part.shape.front(), model.lora().rank()}});
      if (!pair) continue;
      if (!a.parts.empty() && a.parts.front().name != pair->a.name)
        throw InputError("PEFT has one A for all of {}, and with model.lora.fuse_{}=false there are several",
                         module.path(), lora_target_of(part) == proto::LORA_TARGET_UP ? "gate_up" : "qkv");
      a.parts = {pair->a};
    }
    if (!a.parts.empty()) tensors.insert(tensors.end(), {a, b});
  }
  return tensors;
}

PeftConfig parse_peft_config(std::string_view json) try {
  check_json_nesting(json);
  const auto config = nlohmann::json::parse(json);
  if (!config.contains("peft_type")) throw InputError("it has no peft_type");
  for (const auto& [key, value] : config.items()) {
    if (!is_honoured(key, value))
      throw InputError(
          "it has {}: {}, and kerf trains plain LoRA alone; merge it with PEFT, and start from that",
          printable(key, 100), printable(value.dump(), 100));
  }
  // The defaults are PEFT's.
  const double rank = config.value("r", 8.0);
  if (rank != std::round(rank) || std::abs(rank) > 1e9) throw InputError("its r is no rank");
  proto::LoraConfig lora;
  lora.set_rank(static_cast<int>(rank));
  // rsLoRA divides by the rank's square root.
  const bool is_stabilized = config.value("use_rslora", nlohmann::json()) == true;
  lora.set_alpha(config.value("lora_alpha", 8.0) * (is_stabilized ? std::sqrt(rank) : 1));
  lora.set_dropout(config.value("lora_dropout", 0.0));
  if (const auto broken = proto::find_broken_rule(lora)) throw InputError("its {}", *broken);
  const nlohmann::json base = config.value("base_model_name_or_path", nlohmann::json());
  return {lora, base.is_string() ? printable(base.get<std::string>(), 200) : "a base that it does not name"};
} catch (const nlohmann::json::exception& failure) {
  throw InputError("{}", printable(failure.what()));
}

std::string write_peft_config(const ModelSpec& model, const std::string& base_path) {
  const proto::LoraConfig& lora = model.lora();
  const std::optional<HubName> hub = fs::exists(base_path) ? std::nullopt : HubName::parse(base_path);
  nlohmann::json config{{"peft_type", "LORA"},
                        {"task_type", "CAUSAL_LM"},
                        {"base_model_name_or_path", hub ? hub->repository : base_path},
                        {"r", lora.rank()},
                        {"lora_alpha", lora.alpha()},
                        {"lora_dropout", lora.dropout()},
                        {"target_modules", target_modules_of(model)},
                        {"fan_in_fan_out", family_for(without_adapter(model)).naming.conv1d},
                        {"bias", "none"},
                        {"inference_mode", true}};
  if (hub && hub->repository != base_path) config["revision"] = hub->revision;
  // Some readers take only a whole number.
  if (lora.alpha() == std::round(lora.alpha()) && lora.alpha() < 1e9)
    config["lora_alpha"] = std::lround(lora.alpha());
  return config.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

}  // namespace kerf::huggingface
