#pragma once

#include <map>
#include <string>

#include "core/file.h"
#include "proto/manifest.pb.h"

namespace kerf {

// It takes a tokenizer.json as it is. In transformers 5 a family's class keeps only the tokens and merges.
inline constexpr const char* kPlainClass = "PreTrainedTokenizerFast";

// What makes transformers' AutoTokenizer give the ids that a model was trained on, and generate() stop where
// kerf does.
struct ExportedTokenizer {
  // By name. They go in place of the model's own, or beside them.
  std::map<std::string, std::string> files;
  // The BOS, stop and padding ids for config.json.
  proto::TokenizerInfo ids;
  // The class of transformers' that reads those files rightly. Empty if there is no tokenizer, or no telling.
  std::string tokenizer_class;
};

// `path` and `info` are as for open_tokenizer. An InputError says why transformers could not give those ids.
ExportedTokenizer export_tokenizer(const fs::path& path, const proto::TokenizerInfo& info,
                                   const proto::ModelConfig& model);

}  // namespace kerf
