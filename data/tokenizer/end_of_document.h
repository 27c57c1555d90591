#pragma once

#include <optional>

#include "data/tokenizer/tokenizer.h"

namespace kerf {

// The eos_token of the folder's tokenizer_config.json, else the eos_token_id of its config.json, else
// `usual`. None if the first of these that is set is no token.
std::optional<int32_t> find_end_of_document(const Tokenizer& tokenizer, const fs::path& folder,
                                            std::optional<int32_t> usual);

}  // namespace kerf
