#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "core/file.h"
#include "data/data_file.h"
#include "data/text/blocks.h"

namespace kerf {

// Of a record, and of text with no place to cut.
inline constexpr size_t kLongestStretch = size_t{256} << 20;

// A file's text: out of its archive, converted if a byte-order mark says UTF-16 or UTF-32, and without that
// mark. Anything else is taken for UTF-8, unchecked. The constructor too may throw a StreamFault.
class TextStream {
 public:
  explicit TextStream(const fs::path& path);
  // The same, but a Parquet or Arrow file gives a line of JSON for each row, with those columns.
  TextStream(const DataFile& file, const std::vector<std::string>& columns);
  TextStream(const TextStream&) = delete;
  TextStream& operator=(const TextStream&) = delete;

  std::string_view next() { return text_->next(); }
  bool is_compressed() const { return is_compressed_; }
  // Of the file as it lies on disk.
  int64_t bytes_read() const { return bytes_read_; }

 private:
  void open_text(const fs::path& path);

  int64_t bytes_read_ = 0;
  bool is_compressed_ = false;
  std::unique_ptr<PeekedBlocks> text_;
};

}  // namespace kerf
