#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "core/dtype.h"
#include "model/spec.h"
#include "proto/manifest.pb.h"

// Between a model and transformers' config.json.
namespace kerf::huggingface {

struct Family;

struct Description {
  const Family* family;
  ModelSpec model;
  proto::TokenizerInfo tokenizer;
  bool is_multimodal = false;  // then the rest is of its text model
  int draft_layers = 0;  // after the last, for multi-token prediction; transformers leaves them unused too
  std::optional<std::string> quantization = {};  // its method, if the weights are stored so
};

// Reads old and new spellings. A setting that would change the function, and that kerf lacks, is an
// InputError that names it.
Description parse_config(std::string_view json);

// The family that holds the model exactly: its preset's if that one does. Otherwise an InputError that names
// the switch in the way. If the model's tokenizer needs a class, families that force another are passed over.
const Family& family_for(const ModelSpec& model, std::string_view tokenizer_class = "");
// That refusal, if there would be one.
std::optional<std::string> export_obstacle(const ModelSpec& model, std::string_view tokenizer_class = "");

std::string write_config(const Description& description, DType dtype);

}  // namespace kerf::huggingface
