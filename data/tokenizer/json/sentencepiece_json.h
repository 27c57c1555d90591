#pragma once

#include <nlohmann/json_fwd.hpp>

#include "data/tokenizer/json/settings.h"
#include "proto/sentencepiece.pb.h"

// A SentencePiece model as a tokenizer.json.
namespace kerf {

// Whether its folder is one of transformers', which that library reads by rules of its own that kerf has.
bool is_read_as_by_transformers(const proto::SentencePieceModel& model, const TokenizerSettings& settings);

// The one with transformers' ids if so, and otherwise with those of SentencePiece's own library, given that
// special tokens are not sought in a text. A model that no such file can describe is an UnsupportedTokenizer.
nlohmann::json as_tokenizer_json(const proto::SentencePieceModel& model, const TokenizerSettings& settings);

// A post-processor that puts these tokens before a text.
nlohmann::json start_processor(const std::vector<std::pair<std::string, int32_t>>& tokens);

}  // namespace kerf
