#pragma once

#include <memory>
#include <string>

#include "core/file.h"
#include "proto/config.pb.h"
#include "proto/prepared.pb.h"

namespace kerf {

inline bool is_table(proto::DataFormat format) {
  return format == proto::DATA_FORMAT_CSV || format == proto::DATA_FORMAT_TSV ||
         format == proto::DATA_FORMAT_UNQUOTED_TSV;
}

inline bool is_columnar(proto::DataFormat format) {
  return format == proto::DATA_FORMAT_PARQUET || format == proto::DATA_FORMAT_ARROW;
}

inline bool is_bare_ids(proto::DataFormat format) {
  return format == proto::DATA_FORMAT_NANOGPT || format == proto::DATA_FORMAT_UINT16 ||
         format == proto::DATA_FORMAT_UINT32;
}

enum class ExampleKind : uint8_t { none, ids, completions, conversations };

struct DataFile {
  fs::path path;  // of a Megatron pair, the .bin
  // AUTO stands for a .json file, compressed or not, whose start will tell what it holds.
  proto::DataFormat format = proto::DATA_FORMAT_TEXT;
  std::string field;                              // of a record
  bool is_named = false;                          // by the user, and not just found in a folder
  std::shared_ptr<const proto::Prepared> record;  // if `kerf prepare` made it
  bool is_in_data_set = false;                    // a folder of records or tokens
  ExampleKind examples = ExampleKind::none;
  bool is_beside_train_split = false;  // which its source, as validation data, leaves out

  // For a message, of a line or a row.
  std::string place_of(int64_t line) const {
    return path.string() + (is_columnar(format) ? ", row " : ":") + std::to_string(line);
  }
  bool holds_tokens() const {
    return format == proto::DATA_FORMAT_MEGATRON || format == proto::DATA_FORMAT_LLMC ||
           format == proto::DATA_FORMAT_NPY || is_bare_ids(format);
  }
};

// Of its path and size, which unlike its file_mark() outlast a `touch` or a second download.
std::string place_mark(const fs::path& path);

// The file with the same stem and that extension, in the case of `path`'s own: X.IDX for X.BIN.
fs::path partner_of(const fs::path& path, std::string extension);

}  // namespace kerf
