#include "data/tokenizer/json/byte_level_json.h"

#include <nlohmann/json.hpp>

#include "core/error.h"
#include "data/tokenizer/unicode/characters.h"

namespace kerf {

nlohmann::json byte_level_tokenizer_json(std::span<const std::pair<std::string, std::string>> merges,
                                         std::span<const std::string> special_tokens) {
  using nlohmann::json;
  const auto spelled = [](const std::string& bytes) {
    std::string token;
    append_spelled_bytes(bytes, token);
    return token;
  };
  json vocab;
  json rules = json::array();
  size_t id = 0;
  for (; id < 256; ++id) vocab[spelled(std::string(1, static_cast<char>(id)))] = id;
  for (const auto& [left, right] : merges) {
    vocab[spelled(left + right)] = id++;
    rules.push_back(json::array({spelled(left), spelled(right)}));
  }
  json added = json::array();
  for (const std::string& token : special_tokens) {
    if (vocab.contains(token))
      throw InputError("the special token {} is spelled like an ordinary one; choose another", token);
    added.push_back({{"id", id++},
                     {"content", token},
                     {"special", true},
                     {"normalized", false},
                     {"lstrip", false},
                     {"rstrip", false},
                     {"single_word", false}});
  }
  const json byte_level{{"type", "ByteLevel"},
                        {"add_prefix_space", false},
                        {"trim_offsets", false},
                        {"use_regex", !merges.empty()}};
  return {{"version", "1.0"},
          {"added_tokens", added},
          {"pre_tokenizer", byte_level},
          {"decoder", byte_level},
          {"model", {{"type", "BPE"}, {"vocab", vocab}, {"merges", rules}}}};
}

}  // namespace kerf
