#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "model/huggingface/tensors.h"

// Between a model's adapter and the folders of Hugging Face's PEFT.
namespace kerf::huggingface {

// One of transformers' matrices, and the names of its adapter's tensors.
struct PeftModule {
  FileTensor weight;
  std::string path() const { return weight.name.substr(0, weight.name.rfind('.')); }
  std::string name_of(char factor) const {
    return "base_model.model." + path() + ".lora_" + factor + ".weight";
  }
};
// All that an adapter could target. Throws an InputError if no family of transformers' holds the base.
std::vector<PeftModule> peft_modules(const ModelSpec& model);

// Those of the model's adapter. Where only some of a module's parts are targets, B has zeros for the others.
std::vector<FileTensor> peft_tensors(const ModelSpec& model);

struct PeftConfig {
  proto::LoraConfig lora;
  std::string base_name;  // for the user to judge: nothing else tells one base from another of its shapes
};

// The rank, alpha and dropout of an adapter_config.json. A setting that would change the function, and that
// kerf lacks, is an InputError that names it.
PeftConfig parse_peft_config(std::string_view json);
std::string write_peft_config(const ModelSpec& model, const std::string& base_path);

}  // namespace kerf::huggingface
