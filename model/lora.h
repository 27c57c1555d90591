#pragma once

#include <optional>
#include <string>

#include "model/parameter.h"
#include "model/spec.h"

// LoRA: y = W x + (alpha / rank) B A dropout(x) for each target W, and only A and B are trained.
namespace kerf {

inline bool has_adapter(const ModelSpec& model) {
  return model.lora().rank() > 0;
}

inline ModelSpec without_adapter(ModelSpec model) {
  model.clear_lora();
  return model;
}

inline double lora_scale(const ModelSpec& model) {
  return model.lora().alpha() / model.lora().rank();
}

// Fills in the defaults of an adapter for that model. Throws an InputError for a target that it lacks.
proto::LoraConfig settle_lora(const ModelSpec& base, proto::LoraConfig lora);

// The word in model.lora.targets that would name it, if any.
std::optional<proto::LoraTarget> lora_target_of(const LogicalTensor& tensor);

struct LoraPair {
  LogicalTensor a;  // [rank, inputs]; matrices that transformers stores as one have the same
  LogicalTensor b;  // [outputs, rank]
};
// None unless it is a target of the model's adapter.
std::optional<LoraPair> lora_pair_of(const ModelSpec& model, const LogicalTensor& weight);

bool is_of_adapter(const LogicalTensor& tensor);

}  // namespace kerf
