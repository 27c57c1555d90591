#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "data/data_files.h"
#include "data/text/text_stream.h"
#include "data/tokenizer/tokenizer.h"

namespace kerf {

// Of a JSON line, and of text with no place to cut.
inline constexpr size_t kLongestStretch = size_t{256} << 20;

// A stretch of one file: whole JSON lines, or a piece of a text with CRLF as LF. Nothing in it is checked
// yet.
struct TextPart {
  const DataFile* file = nullptr;
  bool holds_lines = false;
  bool continues = false;
  bool ends_file = false;
  int64_t first_line = 1;
  size_t size = 0;
};

// About a megabyte of work for one thread.
struct TextBatch {
  std::string bytes;  // of the parts, end to end
  std::vector<TextPart> parts;
  std::exception_ptr fault;  // met after the parts
  int64_t bytes_read = 0;    // from disk, by this batch and all before it
};

// Cuts files into batches, in the same way whoever calls it.
class BatchReader {
 public:
  BatchReader(std::span<const DataFile> files, const Tokenizer& tokenizer)
      : files_(files), tokenizer_(tokenizer) {}

  // Returns whether another batch follows. None follows a fault.
  bool fill(TextBatch& batch);
  std::vector<std::string> notes() const;

 private:
  void open_file();
  bool read_part(TextBatch& batch);
  bool append_block(std::string& bytes, size_t begin);
  size_t find_cut(std::string_view stretch, size_t searched) const;
  void close_part(TextBatch& batch, size_t begin, size_t size);

  std::span<const DataFile> files_;  // the open one, and those to come
  const Tokenizer& tokenizer_;
  std::unique_ptr<TextStream> stream_;
  TextPart part_;      // the next of the open file
  std::string carry_;  // what was read beyond the last cut
  int64_t bytes_of_closed_files_ = 0;
  std::vector<const DataFile*> json_read_as_text_;
};

int64_t count_newlines(std::string_view text);

}  // namespace kerf
