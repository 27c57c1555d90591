#include "checkpoint/tokenizer_files.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <ranges>
#include <set>

#include "core/error.h"
#include "core/file_names.h"
#include "core/input_limits.h"

namespace kerf {
namespace {

constexpr std::array kNames{
    "tokenizer.json",        "tokenizer.model",         "vocab.json",        "merges.txt",
    "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "chat_template.jinja",
    "chat_template.json",    "generation_config.json"};
// In order of authority: where there are several, the later ones repeat the first.
constexpr std::array kVocabularies{"tokenizer.json", "tokenizer.model", "vocab.json"};
// A checkpoint has additional_chat_templates/NAME.jinja with a dot for the slash.
constexpr std::string_view kTemplates = "additional_chat_templates";

std::string with_separator(std::string name, char separator) {
  if (name.starts_with(kTemplates)) name[kTemplates.size()] = separator;
  return name;
}

bool is_chat_template(const std::string& name) {
  return name.starts_with(kTemplates) || name.starts_with("chat_template.");
}

}  // namespace

TokenizerFiles::TokenizerFiles(const fs::path& path) {
  const bool is_folder = fs::is_directory(path);
  const bool is_sentencepiece = !is_folder && has_extension(path, ".model");
  if (!is_folder) contents_[is_sentencepiece ? "tokenizer.model" : "tokenizer.json"] = read_file(path);
  const fs::path folder = is_folder ? path : path.parent_path();
  for (const std::string& name : names_in(folder)) {
    // Beside a named .model, these may be another tokenizer's, and the first would be opened in its place.
    if (is_sentencepiece && (name == "tokenizer.json" || name == "vocab.json" || name == "merges.txt"))
      continue;
    if (const std::string key = with_separator(name, '/'); !contents_.contains(key))
      contents_[key] = read_file(folder / name);
  }
}

bool TokenizerFiles::is_name(const std::string& name) {
  return std::ranges::count(kNames, name) > 0 || (name.starts_with(kTemplates) && name.ends_with(".jinja"));
}

std::vector<std::string> TokenizerFiles::names_in(const fs::path& folder) {
  std::vector<std::string> names;
  for (const char* name : kNames) {
    // A link that leads nowhere is an error, and not an absence.
    if (fs::exists(fs::symlink_status(folder / name))) names.emplace_back(name);
  }
  std::set<std::string> templates;
  std::error_code absent;
  for (const fs::path& file : std::vector<fs::path>(fs::directory_iterator(folder / kTemplates, absent), {}))
    templates.insert(kTemplates / file.filename());
  for (const fs::path& file :
       std::vector<fs::path>(fs::directory_iterator(fs::absolute(folder / "."), absent), {})) {
    if (file.filename().string().starts_with(fmt::format("{}.", kTemplates)))
      templates.insert(file.filename());
  }
  std::ranges::copy_if(templates, std::back_inserter(names),
                       [](const auto& name) { return name.ends_with(".jinja"); });
  return names;
}

bool TokenizerFiles::has_vocabulary() const {
  return std::ranges::any_of(kVocabularies, [&](const char* name) { return contents_.contains(name); });
}

bool TokenizerFiles::has_vocabulary_in(const fs::path& folder) {
  return std::ranges::any_of(kVocabularies, [&](const char* name) { return fs::exists(folder / name); });
}

bool TokenizerFiles::has_vocabulary_of(const TokenizerFiles& other) const {
  for (const char* name : kVocabularies) {
    if (contents_.contains(name) && other.contents_.contains(name)) {
      return contents_.at(name) == other.contents_.at(name);
    }
  }
  return false;
}

nlohmann::json TokenizerFiles::settings() const {
  const auto file = contents_.find("tokenizer_config.json");
  if (file == contents_.end()) return nlohmann::json::object();
  check_json_nesting(file->second);
  return nlohmann::json::parse(file->second, nullptr, false);
}

void TokenizerFiles::replace_chat_template(const std::string& source, const std::string& with_tools) {
  std::erase_if(contents_, [](const auto& file) { return is_chat_template(file.first); });
  contents_["chat_template.jinja"] = source;
  if (!with_tools.empty()) contents_[fmt::format("{}/tool_use.jinja", kTemplates)] = with_tools;
  if (!settings().contains("chat_template")) return;
  // New ids follow the order of its keys.
  auto own = nlohmann::ordered_json::parse(contents_.at("tokenizer_config.json"));
  own.erase("chat_template");
  contents_["tokenizer_config.json"] = own.dump(2) + "\n";
}

void TokenizerFiles::complete_from(const TokenizerFiles& model) {
  const auto names = std::views::keys(contents_);
  nlohmann::json own = settings();
  const bool has_template = std::ranges::any_of(names, is_chat_template) || own.contains("chat_template");
  for (const auto& [name, bytes] : model.contents_) {
    if (name == "generation_config.json" || (!has_template && is_chat_template(name)))
      contents_.try_emplace(name, bytes);
  }
  const nlohmann::json theirs = model.settings();
  if (has_template || !own.is_object() || !theirs.contains("chat_template")) return;
  own["chat_template"] = theirs["chat_template"];
  contents_["tokenizer_config.json"] = own.dump(2) + "\n";
}

void TokenizerFiles::write_to_checkpoint(const fs::path& folder) const {
  for (const auto& [name, bytes] : contents_) write_atomically(folder / with_separator(name, '.'), bytes);
}

void TokenizerFiles::write_to(const fs::path& folder) const {
  for (const std::string& name : names_in(folder)) {
    const fs::path file = folder / name;
    const auto own = contents_.find(name);
    // A model that has no tokenizer may be put beside one.
    if (own == contents_.end() ? has_vocabulary() : !fs::exists(file) || read_file(file) != own->second) {
      throw InputError("{} already exists, and is not this model's; remove it, or choose another folder",
                       file.string());
    }
  }
  for (const auto& [name, bytes] : contents_) {
    make_folder((folder / name).parent_path());
    write_atomically(folder / name, bytes);
  }
}

}  // namespace kerf
