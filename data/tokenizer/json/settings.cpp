#include "data/tokenizer/json/settings.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <set>
#include <tuple>

#include "core/file_names.h"
#include "core/input_limits.h"
#include "data/tokenizer/json/json_document.h"

namespace kerf {
namespace {

nlohmann::json added_token_entry(const nlohmann::json& token, bool is_special) {
  const auto flag = [&](const char* key, bool usual) {
    const nlohmann::json* value = member_of(token, key);
    return value != nullptr && value->is_boolean() ? value->get<bool>() : usual;
  };
  const bool special = is_special || flag("special", false);
  return {{"content", content_of(token)},    {"special", special},
          {"lstrip", flag("lstrip", false)}, {"normalized", flag("normalized", !special)},
          {"rstrip", flag("rstrip", false)}, {"single_word", flag("single_word", false)}};
}

// In the file's order, which a tree forgets and new ids follow.
std::vector<std::string> names_of_extra_tokens(const fs::path& path) {
  using Event = nlohmann::json::parse_event_t;
  std::vector<std::string> names;
  bool is_within = false;
  const auto take_key = [&](int depth, Event event, const nlohmann::json& key) {
    if (event == Event::key && depth == 1) is_within = key == "extra_special_tokens";
    if (event == Event::key && depth == 2 && is_within) names.push_back(key);
    return event != Event::key || is_within;
  };
  std::ignore = nlohmann::json::parse(read_tokenizer_file(path), take_key, false);
  return names;
}

}  // namespace

nlohmann::json read_settings_file(const fs::path& path) {
  if (!fs::exists(path)) return nlohmann::json::object();
  nlohmann::json settings = std::move(*JsonDocument(path).tree);
  if (!settings.is_object()) throw InputError("{} is not a JSON object", path.string());
  return settings;
}

std::string content_of(const nlohmann::json& token) {
  const nlohmann::json* content = token.is_object() ? member_of(token, "content") : &token;
  return content != nullptr && content->is_string() ? content->get<std::string>() : "";
}

TokenizerSettings::TokenizerSettings(fs::path folder, bool stands_alone)
    : folder_(std::move(folder)),
      stands_alone_(stands_alone),
      config_(read_settings_file(folder_ / "tokenizer_config.json")) {
  if (!stands_alone && !config_.contains("added_tokens_decoder"))
    config_.update(read_settings_file(folder_ / "special_tokens_map.json"));
}

std::optional<bool> TokenizerSettings::flag(const char* key) const {
  const nlohmann::json* value = member_of(config_, key);
  return value != nullptr && value->is_boolean() ? std::optional(value->get<bool>()) : std::nullopt;
}

std::vector<std::string> TokenizerSettings::token_keys() const {
  std::vector<std::string> keys{"bos_token", "eos_token", "unk_token", "sep_token",
                                "pad_token", "cls_token", "mask_token"};
  for (const auto& [key, value] : config_.items()) {
    if (key.ends_with("_token") && value.is_string() && std::ranges::count(keys, key) == 0)
      keys.push_back(key);
  }
  return keys;
}

std::optional<int32_t> TokenizerSettings::id_of(const Tokenizer& tokenizer, const char* key) const {
  const std::string content = content_of(config_.value(key, nlohmann::json()));
  return content.empty() ? std::nullopt : tokenizer.find(content);
}

std::vector<nlohmann::json> TokenizerSettings::special_tokens() const {
  std::vector<nlohmann::json> tokens;
  for (const std::string& key : token_keys())
    tokens.push_back(added_token_entry(config_.value(key, nlohmann::json()), true));
  if (const nlohmann::json* named = member_of(config_, "extra_special_tokens");
      named != nullptr && named->is_object() && named->size() > 1 &&
      fs::exists(folder_ / "tokenizer_config.json")) {
    for (const std::string& name : names_of_extra_tokens(folder_ / "tokenizer_config.json"))
      tokens.push_back(added_token_entry(named->value(name, nlohmann::json()), true));
  }
  for (const char* key : {"extra_special_tokens", "additional_special_tokens"}) {
    for (const nlohmann::json& token : config_.value(key, nlohmann::json()))
      tokens.push_back(added_token_entry(token, true));
  }
  std::erase_if(tokens, [](const nlohmann::json& token) { return content_of(token).empty(); });
  return tokens;
}

std::vector<nlohmann::json> TokenizerSettings::numbered_tokens() const {
  std::map<int64_t, nlohmann::json> by_id;
  if (const nlohmann::json* decoder = member_of(config_, "added_tokens_decoder")) {
    for (const auto& [number, token] : decoder->items()) {
      int64_t id = 0;
      if (std::from_chars(number.data(), number.data() + number.size(), id).ec != std::errc() ||
          content_of(token).empty()) {
        throw InputError("added_tokens_decoder of tokenizer_config.json has no token under an id at `{}`",
                         printable(number, 40));
      }
      by_id[id] = added_token_entry(token, false);
    }
  } else {
    std::set<std::string> special;
    for (const nlohmann::json& token : special_tokens()) special.insert(content_of(token));
    const nlohmann::json ids = read_settings_file(folder_ / "added_tokens.json");
    for (const auto& [content, id] : ids.items()) {
      if (!id.is_number_unsigned())
        throw InputError("added_tokens.json gives `{}` no id", printable(content, 40));
      by_id[id.get<int64_t>()] = added_token_entry(content, special.contains(content));
    }
  }
  std::vector<nlohmann::json> tokens;
  tokens.reserve(by_id.size());
  for (auto& [id, token] : by_id) tokens.push_back(std::move(token));
  return tokens;
}

void TokenizerSettings::apply_to(nlohmann::json& file) const {
  if (stands_alone_ || !file.is_object()) return;
  nlohmann::json& added = file["added_tokens"];
  if (!added.is_null() && !added.is_array()) return;  // its reader says so
  std::map<std::string, size_t> places;
  for (size_t i = 0; i < added.size(); ++i) places[content_of(added[i])] = i;
  const auto add = [&](const nlohmann::json& token, bool overrides) {
    const auto [place, is_new] = places.try_emplace(content_of(token), added.size());
    if (is_new) added.push_back(token);
    if (!is_new && overrides && added[place->second].is_object()) added[place->second].update(token);
  };
  for (const nlohmann::json& token : numbered_tokens()) add(token, config_.contains("added_tokens_decoder"));
  for (const nlohmann::json& token : special_tokens()) add(token, false);

  // A family's class sets this itself.
  const std::optional<bool> adds_space = flag("add_prefix_space");
  const std::string name = content_of(config_.value("tokenizer_class", nlohmann::json()));
  const nlohmann::json* splitter = member_of(file, "pre_tokenizer");
  if (adds_space && !is_among(name, {"PreTrainedTokenizerFast", "TokenizersBackend"}) &&
      splitter != nullptr && splitter->is_object() &&
      splitter->value("type", nlohmann::json()) == "ByteLevel") {
    file["pre_tokenizer"]["add_prefix_space"] = *adds_space;
  }
}

std::optional<int32_t> TokenizerSettings::end_of_document(const Tokenizer& tokenizer,
                                                          std::optional<int32_t> usual) const {
  if (member_of(config_, "eos_token") != nullptr) return id_of(tokenizer, "eos_token");
  nlohmann::json ids = read_settings_file(folder_ / "config.json").value("eos_token_id", nlohmann::json());
  if (ids.is_null() && usual) ids = *usual;
  const nlohmann::json& id = ids.is_array() && !ids.empty() ? ids.front() : ids;
  const int64_t number = id.is_number_integer() ? id.get<int64_t>() : -1;
  return 0 <= number && number < tokenizer.vocab() ? std::optional(static_cast<int32_t>(number))
                                                   : std::nullopt;
}

std::vector<int32_t> stop_ids_of(const fs::path& folder, const proto::TokenizerInfo& info,
                                 const Tokenizer* tokenizer) {
  std::vector<int32_t> ids;
  const auto add = [&](std::optional<int32_t> id) {
    if (id && std::ranges::count(ids, *id) == 0) ids.push_back(*id);
  };
  if (tokenizer != nullptr) add(end_of_document_of(*tokenizer, info));
  for (const int32_t id : info.eos_ids()) add(id);
  // One id iterates as a list of itself.
  for (const nlohmann::json& id :
       read_settings_file(folder / "generation_config.json").value("eos_token_id", nlohmann::json())) {
    if (id.is_number_unsigned() && id < kMostTokenIds) add(id.get<int32_t>());
  }
  if (tokenizer != nullptr) add(tokenizer->end_of_document());
  return ids;
}

}  // namespace kerf
