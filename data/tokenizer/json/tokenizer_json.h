#pragma once

#include <memory>
#include <optional>

#include "data/tokenizer/tokenizer.h"

namespace kerf {

// Reads the `tokenizers` library's file, under the settings beside it. A component or option that kerf lacks
// is an UnsupportedTokenizer that names it. Documents end as those settings say, else with `usual_end`.
std::unique_ptr<Tokenizer> read_tokenizer_json(const fs::path& path, std::optional<int32_t> usual_end,
                                               bool stands_alone = false);
// The same for the text of such a file, which was made from the one at `path`.
std::unique_ptr<Tokenizer> parse_tokenizer_json(const std::string& text, const fs::path& path,
                                                std::optional<int32_t> usual_end, bool stands_alone);

}  // namespace kerf
