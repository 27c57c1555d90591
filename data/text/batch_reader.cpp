#include "data/text/batch_reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "core/units.h"
#include "data/examples/example_record.h"
#include "data/text/json_shape.h"

namespace kerf {
namespace {

constexpr size_t kBatchBytes = 1 << 20;
constexpr size_t kMostParts = 1024;
constexpr size_t kNowhere = std::string_view::npos;

// Of a .json file, by its start.
proto::DataFormat settle_json_format(const DataFile& file) {
  using enum JsonShape::Layout;
  const JsonShape shape = find_json_shape(file.path, file.field);
  if (shape.layout == lines) return proto::DATA_FORMAT_JSONL;
  if (file.examples != ExampleKind::none) return proto::DATA_FORMAT_JSON;
  if (!file.is_named && !file.is_in_data_set && !shape.is_compressed) return proto::DATA_FORMAT_TEXT;
  if (shape.layout == blank) return proto::DATA_FORMAT_JSONL;
  if (shape.layout == array || shape.has_field) return proto::DATA_FORMAT_JSON;
  throw InputError(
      "{} does not start as JSON Lines do, with one object a line that has the field {:?}, nor as an array "
      "of such; convert it (for an array under a key: jq -c '.KEY[]'), name the field with data.field (for "
      "prepare, --field), or declare it text or jsonl with data.format (for prepare, --format)",
      file.path.string(), file.field);
}

// Without the last character, if more bytes could complete it or make it a CRLF.
std::string_view settled_part(std::string_view text) {
  if (text.ends_with('\r')) return text.substr(0, text.size() - 1);
  for (size_t back = 1; back <= std::min<size_t>(3, text.size()); ++back) {
    const auto byte = static_cast<uint8_t>(text[text.size() - back]);
    if (std::countl_one(byte) == 1) continue;
    return std::cmp_greater(std::countl_one(byte), back) ? text.substr(0, text.size() - back) : text;
  }
  return text;
}

}  // namespace

int64_t count_newlines(std::string_view text) {
  int64_t count = 0;
  for (size_t at = text.find('\n'); at != kNowhere; at = text.find('\n', at + 1)) ++count;
  return count;
}

bool BatchReader::fill(TextBatch& batch) {
  batch.bytes.clear();
  batch.parts.clear();
  try {
    bool has_room = true;
    while (has_room && !files_.empty()) {
      if (!stream_) open_file();
      const bool has_records = records_ != nullptr;
      if (has_records) read_record(batch);
      has_room = (has_records || read_part(batch)) && batch.bytes.size() < kBatchBytes &&
                 batch.parts.size() < kMostParts;
    }
  } catch (const StreamFault& fault) {
    const std::string line =  // Arrow reads many rows at once
        stream_ && !is_columnar(files_[0].format)
            ? fmt::format(":{}", records_ ? records_->line() : part_.first_line)
            : "";
    batch.fault =
        std::make_exception_ptr(InputError("{}{}: {}", files_[0].path.string(), line, fault.what()));
  } catch (...) {
    batch.fault = std::current_exception();
  }
  batch.bytes_read = bytes_of_closed_files_ + (stream_ ? stream_->bytes_read() : 0);
  return !batch.fault && !files_.empty();
}

std::vector<std::string> BatchReader::notes() const {
  if (json_read_as_text_.empty()) return {};
  return {fmt::format("read {} as text, not as JSON Lines, starting with {}",
                      counted(std::ssize(json_read_as_text_), ".json file"),
                      json_read_as_text_[0]->path.string())};
}

void BatchReader::open_file() {
  const DataFile& file = files_[0];
  if (file.holds_tokens()) throw InputError("{} is a token file, not raw text", file.path.string());
  proto::DataFormat format = file.format;
  if (format == proto::DATA_FORMAT_AUTO) format = settle_json_format(file);
  if (format == proto::DATA_FORMAT_TEXT && format != file.format) json_read_as_text_.push_back(&file);
  part_ = {&file, format == proto::DATA_FORMAT_JSONL || is_columnar(format) ? TextPart::Kind::lines
                                                                            : TextPart::Kind::text};
  stream_ = std::make_unique<TextStream>(
      file, file.examples == ExampleKind::none ? std::vector{file.field} : example_fields());
  if (format == proto::DATA_FORMAT_JSON)
    records_ = file.examples == ExampleKind::none ? json_array_records(*stream_, file.field)
                                                  : json_array_items(*stream_);
  if (is_table(format))
    records_ = table_records(*stream_, find_dialect(file.path, format, file.field), file.field);
}

void BatchReader::close_file() {
  bytes_of_closed_files_ += stream_->bytes_read();
  records_.reset();
  stream_.reset();
  files_ = files_.subspan(1);
}

void BatchReader::read_record(TextBatch& batch) {
  const std::optional<Record> record = records_->next();
  if (!record) return close_file();
  const bool is_bad = !record->fault.empty();
  const std::string& bytes = is_bad ? record->fault : record->text;
  batch.bytes += bytes;
  batch.parts.push_back({.file = part_.file,
                         .kind = is_bad ? TextPart::Kind::bad_record : TextPart::Kind::record,
                         .first_line = record->line,
                         .size = bytes.size()});
}

// Returns whether the file has ended. If not, the batch is full.
bool BatchReader::read_part(TextBatch& batch) {
  const size_t begin = batch.bytes.size();
  const auto stretch = [&] { return std::string_view(batch.bytes).substr(begin); };
  batch.bytes += std::exchange(carry_, {});
  try {
    size_t searched = 0;
    while (append_block(batch.bytes, begin)) {
      if (batch.bytes.size() < kBatchBytes) continue;
      if (const size_t cut = find_cut(stretch(), searched); cut > 0) {
        carry_ = stretch().substr(cut);
        close_part(batch, begin, cut);
        return false;
      }
      searched = stretch().size();
      if (searched <= kLongestStretch) continue;
      throw StreamFault("{} is longer than {}, the limit; split it into several documents",
                        holds_lines() ? "the line" : "text that the tokenizer cannot take in pieces",
                        format_bytes(kLongestStretch));
    }
  } catch (const StreamFault&) {
    // What came before may hold an earlier fault.
    close_part(batch, begin, holds_lines() ? stretch().rfind('\n') + 1 : settled_part(stretch()).size());
    throw;
  }
  part_.ends_file = true;
  close_part(batch, begin, stretch().size());
  close_file();
  return true;
}

bool BatchReader::append_block(std::string& bytes, size_t begin) {
  std::string_view block = stream_->next();
  if (block.empty()) return false;
  if (!holds_lines()) {
    if (block[0] == '\n' && bytes.size() > begin && bytes.back() == '\r') bytes.pop_back();
    for (size_t at = block.find("\r\n"); at != kNowhere; at = block.find("\r\n")) {
      bytes += block.substr(0, at);
      block.remove_prefix(at + 1);
    }
  }
  bytes += block;
  return true;
}

// 0 if there is none. The first `searched` bytes are known to hold none, and are mostly left alone, so that
// the time stays linear.
size_t BatchReader::find_cut(std::string_view stretch, size_t searched) const {
  if (holds_lines()) {
    const void* last = ::memrchr(stretch.data() + searched, '\n', stretch.size() - searched);
    return last == nullptr ? 0 : static_cast<const char*>(last) - stretch.data() + 1;
  }
  constexpr size_t kOverlap = 4096;
  const size_t from = settled_part(stretch.substr(0, searched - std::min(searched, kOverlap))).size();
  const size_t cut = tokenizer_.last_cut(settled_part(stretch.substr(from)));
  return cut == 0 ? 0 : from + cut;
}

void BatchReader::close_part(TextBatch& batch, size_t begin, size_t size) {
  batch.bytes.resize(begin + size);
  part_.size = size;
  batch.parts.push_back(part_);
  part_.continues = true;
  if (!part_.ends_file) part_.first_line += count_newlines(std::string_view(batch.bytes).substr(begin));
}

}  // namespace kerf
