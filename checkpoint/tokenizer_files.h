#pragma once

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

  // Of those that a folder has.
  static std::vector<std::string> names_in(const fs::path& folder);

  // Whether any of them lists the tokens, as against settings alone.
  bool has_vocabulary() const;
  // Whether those that list the tokens have the same bytes.
  bool has_vocabulary_of(const TokenizerFiles& other) const;

  // As plain files, synced. If the folder has one already with other contents, or one that would be
  // opened in place of these, that is an InputError.
  void write_to(const fs::path& folder) const;

 private:
  std::map<std::string, std::string> contents_;  // by name
};

}  // namespace kerf
