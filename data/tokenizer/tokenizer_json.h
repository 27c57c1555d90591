#pragma once

#include <memory>
#include <optional>

#include "data/tokenizer/tokenizer.h"

namespace kerf {

// Reads the `tokenizers` library's file. A component or option that kerf lacks is an UnsupportedTokenizer
// that names it. Documents end with the eos_token of the tokenizer_config.json beside the file, else with the
// eos_token_id of the config.json there, else with `usual_end`.
std::unique_ptr<Tokenizer> read_tokenizer_json(const fs::path& path, std::optional<int32_t> usual_end);

}  // namespace kerf
