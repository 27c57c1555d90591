#include "checkpoint/tokenizer_files.h"

#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/file_names.h"

namespace kerf {
namespace {

constexpr std::array kNames{"tokenizer.json",    "tokenizer.model",       "vocab.json",
                            "merges.txt",        "tokenizer_config.json", "special_tokens_map.json",
                            "added_tokens.json", "chat_template.jinja",   "generation_config.json"};
// In order of authority: where there are several, the later ones repeat the first.
constexpr std::array kVocabularies{"tokenizer.json", "tokenizer.model", "vocab.json"};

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
    if (!contents_.contains(name)) contents_[name] = read_file(folder / name);
  }
}

std::vector<std::string> TokenizerFiles::names_in(const fs::path& folder) {
  std::vector<std::string> names;
  for (const char* name : kNames) {
    // A link that leads nowhere is an error, and not an absence.
    if (fs::exists(fs::symlink_status(folder / name))) names.emplace_back(name);
  }
  return names;
}

bool TokenizerFiles::has_vocabulary() const {
  return std::ranges::any_of(kVocabularies, [&](const char* name) { return contents_.contains(name); });
}

bool TokenizerFiles::has_vocabulary_of(const TokenizerFiles& other) const {
  for (const char* name : kVocabularies) {
    if (contents_.contains(name) && other.contents_.contains(name)) {
      return contents_.at(name) == other.contents_.at(name);
    }
  }
  return false;
}

void TokenizerFiles::write_to(const fs::path& folder) const {
  const bool is_sentencepiece =
      contents_.contains("tokenizer.model") && !contents_.contains("tokenizer.json");
  for (const std::string& name : names_in(folder)) {
    const fs::path file = folder / name;
    const auto own = contents_.find(name);
    if (own == contents_.end() ? is_sentencepiece && name == "tokenizer.json"
                               : fs::exists(file) && read_file(file) != own->second) {
      throw InputError("{} already exists, and is not this model's; remove it, or choose another folder",
                       file.string());
    }
  }
  for (const auto& [name, bytes] : contents_) write_atomically(folder / name, bytes);
}

}  // namespace kerf
