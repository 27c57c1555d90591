#pragma once

#include <string>
#include <vector>

// The config's keys as the schema describes them, for the reference and for shell completion.
namespace kerf {

struct ConfigKey {
  std::string name;  // in full: model, model.rope.base, or data.train.path for a list's entries
  bool is_section = false;
  bool is_in_list = false;         // so the command line cannot set it by itself
  bool is_repeat = false;          // within something whose keys are those of an earlier one
  std::vector<std::string> words;  // those that it takes, if any
  // For people, with `code` in backticks. Any may be empty.
  std::string values;
  std::string default_value;
  std::string meaning;
};

// In the schema's order, with each section or list before its keys.
std::vector<ConfigKey> config_keys();

// Each `key=` and `key=word` that the command line can give. If `only` has keys or `section.*`, just theirs.
std::vector<std::string> possible_overrides(const std::vector<std::string>& only = {});

}  // namespace kerf
