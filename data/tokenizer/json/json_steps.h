#pragma once

#include <vector>

#include "data/tokenizer/json/json_component.h"
#include "data/tokenizer/steps/step.h"
#include "data/tokenizer/steps/token_decoder.h"

namespace kerf {

// The normalizer, pre_tokenizer, decoder and post_processor of a tokenizer.json.
struct JsonSteps {
  TextSteps normalizer;
  TextSteps pre_tokenizer;
  bool ends_in_bytes = false;  // the last pre-tokenizer is ByteLevel, and leaves the spelling to the model
  std::vector<DecoderStep> decoder;
  bool decodes_bytes = false;  // with ByteLevel
  std::vector<int32_t> start_of_document;
};

JsonSteps read_steps(const JsonComponent& file);

}  // namespace kerf
