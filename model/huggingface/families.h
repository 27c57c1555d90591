#pragma once

#include <nlohmann/json_fwd.hpp>

#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "model/spec.h"

// What kerf knows of each transformers model class, as data.
namespace kerf::huggingface {

class Settings;

// A key of config.json that is the same thing as some of kerf's, in every family that has it.
struct PlainKey {
  enum class Null : uint8_t { refused, unset, zero };

  const char* theirs;
  std::vector<const char*> ours;  // it sets them all, and is written from the first
  Null null = Null::refused;
};
std::span<const PlainKey> plain_keys();

// Settings that take code. `read` runs after the plain keys. `write` need not check that the family can hold
// the model, since the result is read back.
struct Translation {
  void (*read)(const Settings& config, proto::ModelConfig& model);
  void (*write)(const ModelSpec& model, nlohmann::json& config);
};

// A module's name, with {} for an expert's number; or, where ours ends in .weight or .bias, a tensor's. An
// expert's sites have `experts.` before them, and `stacked.` where one tensor has all of a layer's experts.
// Logical tensors that have the same one are fused, in the order of their list.
struct Name {
  std::string_view ours;
  std::string_view theirs;
  bool (*applies)(const ModelSpec&) = nullptr;  // always, if null
  // How a vector with a part for each head is stored: as it is, with a row a head, or in a module a head.
  enum class Heads : uint8_t { flat, rows, modules };
  Heads heads = Heads::flat;
};

struct Naming {
  std::string_view prefix;  // of every name but the head's; some folders leave it out
  std::string_view layers;  // before a layer's number
  std::vector<Name> names;  // the first that applies counts
  bool gain_minus_one = false;
  bool conv1d = false;      // layers' matrices are [inputs, outputs]
  bool interleaves = true;  // fused tensors go by KV head, and do not lie end to end
  // Experts are stored only stacked, as [experts, inputs, outputs], with gate and up taking turns.
  bool transposes_experts = false;
};

struct Family {
  proto::Preset preset;  // has every switch for which the family has no key
  std::string_view model_type;
  std::string_view architecture;
  // JSON: each key that is read, with the value that transformers gives it when it is absent.
  std::string_view defaults;
  std::vector<Translation> translations;
  Naming naming;
  bool heads_divide_width = false;  // or transformers will not load it
  // Other spellings, each with the key that it overrides.
  std::vector<std::pair<const char*, const char*>> aliases;
  // The class that transformers 5 reads its tokenizer with, whatever the files say.
  std::string_view forced_tokenizer;
};

// In the order in which export tries them.
std::span<const Family> families();

}  // namespace kerf::huggingface
