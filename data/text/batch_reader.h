#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "data/data_files.h"
#include "data/text/records.h"
#include "data/tokenizer/tokenizer.h"

namespace kerf {

// A stretch of one file.
struct TextPart {
  enum class Kind : uint8_t {
    text,        // a piece of one, with CRLF as LF, and not checked yet
    lines,       // whole JSON lines, not checked yet
    record,      // the text of one
    bad_record,  // why one has no text
  };

  const DataFile* file = nullptr;
  Kind kind = Kind::text;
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
  void close_file();
  bool holds_lines() const { return part_.kind == TextPart::Kind::lines; }
  bool read_part(TextBatch& batch);
  void read_record(TextBatch& batch);
  bool append_block(std::string& bytes, size_t begin);
  size_t find_cut(std::string_view stretch, size_t searched) const;
  void close_part(TextBatch& batch, size_t begin, size_t size);

  std::span<const DataFile> files_;  // the open one, and those to come
  const Tokenizer& tokenizer_;
  std::unique_ptr<TextStream> stream_;
  std::unique_ptr<Records> records_;  // of that stream, if it is an array or a table
  TextPart part_;                     // the next of the open file
  std::string carry_;                 // what was read beyond the last cut
  int64_t bytes_of_closed_files_ = 0;
  std::vector<const DataFile*> json_read_as_text_;
};

int64_t count_newlines(std::string_view text);

}  // namespace kerf
