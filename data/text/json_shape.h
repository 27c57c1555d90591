#pragma once

#include <string>

#include "core/file.h"

namespace kerf {

// What a file's start shows it to be, taken as JSON.
struct JsonShape {
  enum class Layout : uint8_t { blank, other, one_object, lines, array };

  Layout layout = Layout::other;
  bool has_field = false;  // in its first record
  bool is_compressed = false;
  bool has_objects = false;  // as its records
  bool hides_field = false;  // one object without it, which has it deeper in, with a string
};

// It reads no further than into the second record, and may throw a StreamFault.
JsonShape find_json_shape(const fs::path& path, const std::string& field);

}  // namespace kerf
