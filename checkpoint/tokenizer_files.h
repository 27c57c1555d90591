#pragma once

#include <nlohmann/json_fwd.hpp>

#include <map>
#include <string>
#include <vector>

#include "core/file.h"

namespace kerf {

// The files that transformers keeps of a tokenizer, which travel with a model whether or not kerf can apply
// them. They are held in memory, so their source may be pruned or removed meanwhile.
class TokenizerFiles {
 public:
  TokenizerFiles() = default;
  // Whichever of them a folder has. A file is taken as tokenizer.model if its name ends in .model, and else
  // as tokenizer.json, with the others from beside it.
  explicit TokenizerFiles(const fs::path& path);

  // Whether a checkpoint would have one under that name.
  static bool is_name(const std::string& name);
  // Of those that a folder has, as paths within it.
  static std::vector<std::string> names_in(const fs::path& folder);

  // Whether any of them lists the tokens, as against settings alone.
  bool has_vocabulary() const;
  static bool has_vocabulary_in(const fs::path& folder);
  // Whether those that list the tokens have the same bytes.
  bool has_vocabulary_of(const TokenizerFiles& other) const;

  void set(const std::string& name, std::string bytes) { contents_[name] = std::move(bytes); }
  // `with_tools` may be empty.
  void replace_chat_template(const std::string& source, const std::string& with_tools);
  // Takes a model's generation_config.json and chat templates, unless it has some of its own.
  void complete_from(const TokenizerFiles& model);

  // As plain files, synced, and with no subfolder.
  void write_to_checkpoint(const fs::path& folder) const;
  // As transformers lays them out. If the folder has a tokenizer's file that is not one of these, byte for
  // byte, that is an InputError.
  void write_to(const fs::path& folder) const;

 private:
  nlohmann::json settings() const;

  std::map<std::string, std::string> contents_;  // by name in transformers' layout
};

}  // namespace kerf
