#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "core/file.h"

namespace kerf {

constexpr int32_t kMostTokenIds = 1 << 24;  // model.vocab's limit

// The bytes of a tokenizer's file, unless it is far larger than any should be.
std::string read_tokenizer_file(const fs::path& path);

// A tokenizer's JSON file, read within limits on its size and nesting. The entries of model.vocab and
// model.merges, which are nearly all of it, are kept out of the tree: that is several times as fast.
struct JsonDocument {
  explicit JsonDocument(const fs::path& path) : JsonDocument(path, read_tokenizer_file(path)) {}
  // The path is only for messages.
  JsonDocument(const fs::path& path, const std::string& text);
  ~JsonDocument();

  std::unique_ptr<nlohmann::json> tree;
  std::vector<std::pair<std::string, int32_t>> vocab;
  std::vector<std::pair<std::string, std::string>> merges;
};

// Null if the value is absent or null, or if `object` is none.
const nlohmann::json* member_of(const nlohmann::json& object, const char* key);

}  // namespace kerf
