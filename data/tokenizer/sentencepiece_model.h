#pragma once

#include <memory>
#include <optional>

#include "data/tokenizer/tokenizer.h"
#include "proto/sentencepiece.pb.h"

namespace kerf {

proto::SentencePieceModel parse_sentencepiece_model(const fs::path& path);

// Reads a SentencePiece .model: as transformers does if it has that library's settings beside it, unless it
// stands alone. Documents end as read_tokenizer_json says, else with the model's own eos.
std::unique_ptr<Tokenizer> read_sentencepiece_model(const fs::path& path, std::optional<int32_t> usual_end,
                                                    bool stands_alone);

}  // namespace kerf
