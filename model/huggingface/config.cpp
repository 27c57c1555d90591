#include "model/huggingface/config.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "core/input_limits.h"
#include "core/transformers_version.h"
#include "model/huggingface/families.h"
#include "model/huggingface/settings.h"
#include "model/presets.h"
#include "model/sizing.h"

namespace kerf::huggingface {
namespace {

using google::protobuf::FieldDescriptor;
using proto::ModelConfig;

// transformers names the function alone. Whether it is gated is up to the family.
struct Function {
  std::string_view name;
  std::optional<proto::Activation> gated;
  std::optional<proto::Activation> plain;
};
// Of several names, the first is written, unless the family's default is among them.
constexpr std::array<Function, 13> kFunctions{{
    {"silu", proto::ACTIVATION_SWIGLU, proto::ACTIVATION_SWISH},
    {"swish", proto::ACTIVATION_SWIGLU, proto::ACTIVATION_SWISH},
    {"gelu", proto::ACTIVATION_GEGLU, proto::ACTIVATION_GELU},
    {"gelu_python", proto::ACTIVATION_GEGLU, proto::ACTIVATION_GELU},
    {"gelu_pytorch_tanh", proto::ACTIVATION_GEGLU_TANH, proto::ACTIVATION_GELU_TANH},
    {"gelu_python_tanh", proto::ACTIVATION_GEGLU_TANH, proto::ACTIVATION_GELU_TANH},
    {"gelu_new", proto::ACTIVATION_GEGLU_TANH, proto::ACTIVATION_GELU_TANH},
    {"gelu_fast", proto::ACTIVATION_GEGLU_TANH, proto::ACTIVATION_GELU_TANH},
    {"gelu_accurate", proto::ACTIVATION_GEGLU_TANH, proto::ACTIVATION_GELU_TANH},
    {"relu", proto::ACTIVATION_REGLU, proto::ACTIVATION_RELU},
    {"relu2", {}, proto::ACTIVATION_RELU2},
    {"sigmoid", proto::ACTIVATION_GLU, {}},
    {"linear", proto::ACTIVATION_BILINEAR, {}},
}};

// Those that the family and kerf both have.
std::vector<std::pair<std::string_view, proto::Activation>> activations_of(const Family& family) {
  const bool has_gate = is_gated(preset_switches(family.preset).activation());
  std::vector<std::pair<std::string_view, proto::Activation>> known;
  for (const Function& function : kFunctions) {
    if (const auto ours = has_gate ? function.gated : function.plain)
      known.emplace_back(function.name, *ours);
  }
  return known;
}

proto::Activation read_activation(const Family& family, const Settings& config, const char* key) {
  std::vector<std::string_view> names;
  for (const auto& [name, activation] : activations_of(family)) {
    if (name == config.word(key)) return activation;
    names.push_back(name);
  }
  config.refuse(key, fmt::format("for this family kerf has only {}", fmt::join(names, ", ")));
}

// The default also stands in for one that has no name, which reading back then finds.
std::string name_activation(const Family& family, proto::Activation wanted, const std::string& usual) {
  std::string found;
  for (const auto& [name, activation] : activations_of(family)) {
    if (activation == wanted && (found.empty() || name == usual)) found = name;
  }
  return found.empty() ? usual : found;
}

void read_plain_key(const Family& family, const Settings& config, const PlainKey& key, ModelConfig& model) {
  const bool is_none = !config.has(key.theirs) && key.null != PlainKey::Null::refused;
  if (is_none && key.null == PlainKey::Null::unset) return;
  const auto& set = *ModelConfig::GetReflection();
  for (const char* name : key.ours) {
    const FieldDescriptor* field = ModelConfig::descriptor()->FindFieldByName(name);
    switch (field->cpp_type()) {
      case FieldDescriptor::CPPTYPE_BOOL: set.SetBool(&model, field, config.flag(key.theirs)); break;
      case FieldDescriptor::CPPTYPE_INT32:
        set.SetInt32(&model, field, is_none ? 0 : config.count(key.theirs));
        break;
      case FieldDescriptor::CPPTYPE_DOUBLE:
        set.SetDouble(&model, field, is_none ? 0 : config.number(key.theirs));
        break;
      default: model.set_activation(read_activation(family, config, key.theirs));
    }
    if (const auto broken = proto::broken_rule(model, field)) config.refuse(key.theirs, "model." + *broken);
  }
}

Json plain_value(const Family& family, const PlainKey& key, const Json& usual, const ModelSpec& model) {
  const auto& get = *ModelSpec::GetReflection();
  const FieldDescriptor* field = ModelSpec::descriptor()->FindFieldByName(key.ours.front());
  if (!get.HasField(model, field) && !field->has_default_value()) return usual;
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_BOOL: return get.GetBool(model, field);
    case FieldDescriptor::CPPTYPE_INT32: return get.GetInt32(model, field);
    case FieldDescriptor::CPPTYPE_DOUBLE: return get.GetDouble(model, field);
    default: return name_activation(family, model.activation(), usual.get<std::string>());
  }
}

const Family& family_named_in(const Settings& config) {
  if (config.has("vision_config"))
    config.refuse("vision_config",
                  "of multimodal models kerf reads only gemma3; save the language model by itself");
  if (!config.has("model_type")) throw InputError("it has no model_type");
  std::vector<std::string_view> types;
  for (const Family& family : families()) {
    if (family.model_type == config.word("model_type")) return family;
    types.push_back(family.model_type);
  }
  config.refuse("model_type", fmt::format("kerf has only {}", fmt::join(types, ", ")));
}

// What transformers heeds in a config of any family.
void refuse_other_functions(const Settings& config) {
  for (const char* key : {"add_cross_attention", "is_encoder_decoder"}) {
    if (config.flag(key)) config.refuse(key, "kerf has no cross-attention");
  }
  if (config.flag("use_bidirectional_attention"))
    config.refuse("use_bidirectional_attention", "kerf's attention is causal");
  if (config.has("is_causal") && !config.flag("is_causal"))
    config.refuse("is_causal", "kerf's attention is causal");
  for (const char* key : {"pruned_heads", "per_layer_config"}) {
    if (!config[key].empty()) config.refuse(key, "kerf's layers all have the same sizes");
  }
}

ModelSpec read_model(const Family& family, const Json& given) {
  const Json defaults = Json::parse(family.defaults);
  Json merged = defaults;
  merged.update(given);
  for (const auto& [alias, key] : family.aliases) {
    if (given.contains(alias) && !given[alias].is_null()) merged[key] = given[alias];
  }
  const Settings config(std::move(merged));
  refuse_other_functions(config);

  ModelConfig model;
  model.set_preset(family.preset);
  for (const PlainKey& key : plain_keys()) {
    if (defaults.contains(key.theirs)) read_plain_key(family, config, key, model);
  }
  if (!model.has_head_dim()) model.set_head_dim(model.width() / model.heads());
  for (const Translation& translation : family.translations) translation.read(config, model);
  if (const auto broken = proto::find_broken_rule(model)) throw InputError("model.{}", *broken);
  return size_model(model);
}

Json write_model(const Family& family, const ModelSpec& model) {
  const Json defaults = Json::parse(family.defaults);
  Json config{{"model_type", family.model_type}, {"architectures", Json::array({family.architecture})}};
  for (const PlainKey& key : plain_keys()) {
    if (!defaults.contains(key.theirs)) continue;
    const Json value = plain_value(family, key, defaults[key.theirs], model);
    config[key.theirs] = key.null == PlainKey::Null::zero && value == 0 ? Json() : value;
  }
  for (const Translation& translation : family.translations) translation.write(model, config);
  return config;
}

proto::TokenizerInfo read_special_ids(const Settings& config) {
  proto::TokenizerInfo tokenizer;
  if (config["bos_token_id"].is_number_unsigned()) tokenizer.set_bos_id(config.count("bos_token_id"));
  if (config["pad_token_id"].is_number_unsigned()) tokenizer.set_pad_id(config.count("pad_token_id"));
  for (const Json& id : config["eos_token_id"]) {  // one id iterates as a list of itself
    if (!id.is_number_unsigned()) continue;
    if (!std::in_range<int>(id.get<uint64_t>())) config.refuse("eos_token_id", "no id is so large");
    tokenizer.add_eos_ids(id.get<int>());
  }
  return tokenizer;
}

struct Misfit {
  std::string reason;
  size_t distance = std::numeric_limits<size_t>::max();  // the number of keys that differ
  bool lacks_experts = false;
};

// Writes the model as one of the family and reads that back, so that no switch can be lost unseen.
std::optional<Misfit> try_family(const Family& family, const ModelSpec& model) {
  ModelSpec held;
  try {
    held = read_model(family, write_model(family, model));
  } catch (const InputError& fault) {
    return Misfit{fmt::format("{} cannot have its sizes ({})", family.model_type, fault.what())};
  }
  std::string reason;
  if (family.heads_divide_width && model.width() % model.heads() != 0) {
    reason = fmt::format("transformers loads no {} whose model.heads={} does not divide its model.width={}",
                         family.model_type, model.heads(), model.width());
  } else if (const auto change = architecture_change(model, held)) {
    reason = fmt::format("model.{}={} is in the way, as {} would have {}", change->key, change->before,
                         family.model_type, change->after);
  } else {
    return std::nullopt;
  }
  const bool lacks_experts = model.experts() > 0 && held.experts() == 0;
  return Misfit{reason, lacks_experts ? Misfit{}.distance : proto::differences(model, held).size(),
                lacks_experts};
}

// Gemma 3 keeps some of its text model's settings outside.
Json text_config_of(const Settings& whole) {
  Json text = whole.section("text_config").json();
  text["model_type"] = "gemma3_text";
  for (const char* key :
       {"bos_token_id", "eos_token_id", "pad_token_id", "tie_word_embeddings", "quantization_config"}) {
    if (whole.has(key)) text[key] = whole[key];
  }
  return text;
}

std::optional<std::string> quantization_in(const Settings& config) {
  const Json settings = config["quantization_config"];
  if (settings.is_null()) return std::nullopt;
  const Json method = settings.is_object() ? settings.value("quant_method", Json()) : Json();
  return method.is_string() ? printable(method.get<std::string>(), 40) : "of no named method";
}

Description describe_config(std::string_view json) {
  check_json_nesting(json);
  Json given;
  try {
    given = Json::parse(json);
  } catch (const Json::exception& failure) {
    throw InputError("it is not JSON: {}", failure.what());
  }
  if (!given.is_object()) throw InputError("it is not a JSON object");
  const bool is_multimodal = given.value("model_type", Json()) == "gemma3";
  if (is_multimodal) given = text_config_of(Settings(given));
  const Settings config(given);
  const Family& family = family_named_in(config);
  return {&family,
          read_model(family, given),
          read_special_ids(config),
          is_multimodal,
          config.count_or("num_nextn_predict_layers", config.count_or("num_mtp_layers", 0)),
          quantization_in(config)};
}

}  // namespace

Description parse_config(std::string_view json) {
  try {
    return describe_config(json);
  } catch (const InputError& fault) {  // which may quote any of the file
    throw InputError("{}", printable(fault.what()));
  }
}

const Family& family_for(const ModelSpec& model, std::string_view tokenizer_class) {
  std::optional<Misfit> nearest;
  for (const bool is_own : {true, false}) {
    // That a dense family lacks experts says nothing of why the sparse ones do not fit.
    if (nearest && nearest->lacks_experts) nearest.reset();
    const bool has_own_reason = nearest.has_value();
    for (const Family& family : families()) {
      if ((family.preset == model.preset()) != is_own) continue;
      std::optional<Misfit> misfit = try_family(family, model);
      if (const std::string_view forced = family.forced_tokenizer;
          !misfit && !forced.empty() && !tokenizer_class.empty() && forced != tokenizer_class) {
        misfit = {
            fmt::format("transformers reads the tokenizer of any {} as a {}, which would give other ids than "
                        "this model's",
                        family.model_type, forced),
            0};
      }
      if (!misfit) return family;
      if (!has_own_reason && (!nearest || misfit->distance < nearest->distance)) nearest = misfit;
    }
  }
  throw InputError("{}, and no other Hugging Face family fits", nearest.value_or(Misfit{}).reason);
}

std::optional<std::string> export_obstacle(const ModelSpec& model, std::string_view tokenizer_class) {
  try {
    family_for(model, tokenizer_class);
    return std::nullopt;
  } catch (const InputError& refusal) {
    return refusal.what();
  }
}

std::string write_config(const Description& description, DType dtype) {
  const proto::TokenizerInfo& tokenizer = description.tokenizer;
  Json config = write_model(*description.family, description.model);
  config["torch_dtype"] = config["dtype"] = name_of(dtype);
  config["transformers_version"] = kTransformersVersion;
  // An absent id would be the family's usual one.
  config["pad_token_id"] = tokenizer.has_pad_id() ? Json(tokenizer.pad_id()) : Json();
  config["bos_token_id"] = tokenizer.has_bos_id() ? Json(tokenizer.bos_id()) : Json();
  Json& eos = config["eos_token_id"];
  for (const int id : tokenizer.eos_ids()) eos.push_back(id);
  if (eos.size() == 1) eos = tokenizer.eos_ids(0);
  return config.dump(2) + "\n";
}

}  // namespace kerf::huggingface
