#pragma once

#include <string>

namespace kerf {

// Where some YAML comes from: a file, or the command line.
struct ConfigOrigin {
  std::string name;
  bool has_lines = true;

  // Throws an InputError. Lines count from 1, and 0 is none.
  [[noreturn]] void fail(int line, const std::string& fault) const;
};

// A config's bytes as its parser needs them: UTF-8, with no byte-order mark, and with LF after each line.
// Bytes that are not text are refused.
std::string config_text(const std::string& bytes, const ConfigOrigin& origin);

}  // namespace kerf
