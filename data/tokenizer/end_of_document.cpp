#include "data/tokenizer/end_of_document.h"

#include <nlohmann/json.hpp>

#include "data/tokenizer/json_document.h"

namespace kerf {
namespace {

// Null if there is none.
nlohmann::json setting_in(const fs::path& file, const char* key) {
  if (!fs::exists(file)) return nullptr;
  const JsonDocument settings(file);
  const nlohmann::json* value = member_of(*settings.tree, key);
  return value == nullptr ? nlohmann::json() : *value;
}

}  // namespace

std::optional<int32_t> find_end_of_document(const Tokenizer& tokenizer, const fs::path& folder,
                                            std::optional<int32_t> usual) {
  if (const nlohmann::json token = setting_in(folder / "tokenizer_config.json", "eos_token");
      !token.is_null()) {
    const nlohmann::json* content = token.is_object() ? member_of(token, "content") : &token;
    return content != nullptr && content->is_string() ? tokenizer.find(content->get<std::string>())
                                                      : std::nullopt;
  }
  nlohmann::json ids = setting_in(folder / "config.json", "eos_token_id");
  if (ids.is_null() && usual) ids = *usual;
  const nlohmann::json& id = ids.is_array() && !ids.empty() ? ids.front() : ids;
  const int64_t number = id.is_number_integer() ? id.get<int64_t>() : -1;
  return 0 <= number && number < tokenizer.vocab() ? std::optional(static_cast<int32_t>(number))
                                                   : std::nullopt;
}

}  // namespace kerf
