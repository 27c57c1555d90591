#pragma once

#include <nlohmann/json.hpp>

#include <optional>
#include <string>
#include <vector>

#include "data/tokenizer/tokenizer.h"

namespace kerf {

// An empty object if there is no such file.
nlohmann::json read_settings_file(const fs::path& path);

// What transformers takes from the files beside a tokenizer's vocabulary: tokenizer_config.json, and the
// older special_tokens_map.json and added_tokens.json.
class TokenizerSettings {
 public:
  // A tokenizer that stands alone heeds only the first, and takes no tokens from it.
  TokenizerSettings(fs::path folder, bool stands_alone);

  const nlohmann::json& config() const { return config_; }
  bool stands_alone() const { return stands_alone_; }
  std::optional<bool> flag(const char* key) const;
  // The keys that name one special token each, such as eos_token, in the order in which they are added.
  std::vector<std::string> token_keys() const;
  // The token that such a key names, if the tokenizer has it.
  std::optional<int32_t> id_of(const Tokenizer& tokenizer, const char* key) const;

  // Changes a tokenizer.json as loading it would. The tokens that it adds have no id yet.
  void apply_to(nlohmann::json& file) const;

  // The eos_token, else the eos_token_id of the folder's config.json, else `usual`. None if the first of
  // these that is set is no token.
  std::optional<int32_t> end_of_document(const Tokenizer& tokenizer, std::optional<int32_t> usual) const;

 private:
  // Entries as a tokenizer.json has them, by their stated ids.
  std::vector<nlohmann::json> numbered_tokens() const;
  std::vector<nlohmann::json> special_tokens() const;

  fs::path folder_;
  bool stands_alone_;
  nlohmann::json config_;
};

// The text of a token that settings give as a string, or as an object. Empty if it is neither.
std::string content_of(const nlohmann::json& token);

}  // namespace kerf
