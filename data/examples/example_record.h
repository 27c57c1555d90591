#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/error.h"
#include "data/data_file.h"

// An example as a JSON object. docs/fine-tuning.md lists its fields.
namespace kerf {

// Why one record is no example. The others may be.
class BadExample : public InputError {
 public:
  using InputError::InputError;
};

// All that any kind reads, here and in render_chat.py.
std::vector<std::string> example_fields();

struct ExampleRecord {
  ExampleKind kind = ExampleKind::none;
  std::vector<int32_t> ids;  // with kIsNoTarget
  std::string prompt;
  std::string completion;
};

// Of a conversation, only the kind. Ids must be below `vocab`.
ExampleRecord read_example(std::string_view json, ExampleKind kind, int32_t vocab);

struct FirstRecord {
  ExampleKind kind = ExampleKind::none;
  bool has_text = false;  // a string in the file's field
  bool is_empty = false;
};
// Of a file of JSON lines or items, passing over a few that have neither. A fault in one line is left for its
// reader to report.
FirstRecord look_at_first_record(const DataFile& file);

}  // namespace kerf
