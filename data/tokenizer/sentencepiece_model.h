#pragma once

#include <memory>
#include <optional>

#include "data/tokenizer/tokenizer.h"

namespace kerf {

// Reads a SentencePiece .model. Documents end as read_tokenizer_json says, else with the model's own eos.
std::unique_ptr<Tokenizer> read_sentencepiece_model(const fs::path& path, std::optional<int32_t> usual_end);

}  // namespace kerf
