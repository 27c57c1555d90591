#include <arrow/io/file.h>
#include <arrow/ipc/reader.h>
#include <arrow/record_batch.h>
#include <parquet/arrow/reader.h>
#include <parquet/arrow/schema.h>

#include <algorithm>
#include <functional>
#include <numeric>
#include <stdexcept>

#include "data/arrow/json_values.h"
#include "data/arrow/rows.h"

namespace kerf {
namespace {

using BatchPointer = std::shared_ptr<arrow::RecordBatch>;

void require_ok(const arrow::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.message());
}

template <class T>
T value_of(arrow::Result<T> result) {
  require_ok(result.status());
  return std::move(result).ValueUnsafe();
}

void list_leaves(const parquet::arrow::SchemaField& field, std::vector<int>& leaves) {
  if (field.is_leaf()) leaves.push_back(field.column_index);
  for (const parquet::arrow::SchemaField& child : field.children) list_leaves(child, leaves);
}

// The system's allocator gives memory back, which training is about to need.
class FileRows final : public ArrowRows {
 public:
  FileRows(const char* path, std::vector<std::string> columns)
      : file_(value_of(arrow::io::ReadableFile::Open(path, arrow::system_memory_pool()))),
        columns_(std::move(columns)) {
    const std::string head = value_of(file_->Read(6))->ToString();
    require_ok(file_->Seek(0));
    arrow::ipc::IpcReadOptions options;
    options.memory_pool = arrow::system_memory_pool();
    options.use_threads = false;
    if (head.starts_with("PAR")) {
      open_parquet();
    } else if (head == "ARROW1") {
      next_batch_ = [this, index = 0,
                     reader = value_of(arrow::ipc::RecordBatchFileReader::Open(file_, options))]() mutable {
        if (index == reader->num_record_batches()) return BatchPointer();
        share_read_ = (index + 1.0) / reader->num_record_batches();
        return value_of(reader->ReadRecordBatch(index++));
      };
    } else {
      next_batch_ = [this, reader = value_of(arrow::ipc::RecordBatchStreamReader::Open(file_, options))] {
        BatchPointer batch = value_of(reader->Next());
        share_read_ = static_cast<double>(value_of(file_->Tell())) / static_cast<double>(size_);
        return batch;
      };
    }
  }

  bool append_next(std::string& lines) override {
    while (!batch_ || row_ == batch_->num_rows()) {
      batch_.reset();
      batch_ = next_batch_();
      row_ = 0;
      if (!batch_) return false;
      select_columns();
    }
    append_row_as_json(*batch_, row_++, names_only_, lines);
    return true;
  }

  int64_t bytes_read() const override {
    return static_cast<int64_t>(share_read_ * static_cast<double>(size_));
  }

 private:
  bool is_wanted(const arrow::Field& column) const { return std::ranges::count(columns_, column.name()) > 0; }

  void select_columns() {
    std::vector<int> wanted;
    for (int column = 0; column < batch_->num_columns(); ++column) {
      if (is_wanted(*batch_->schema()->field(column))) wanted.push_back(column);
    }
    names_only_ = wanted.empty();
    if (names_only_) return;
    batch_ = value_of(batch_->SelectColumns(wanted));
    // Arrow trusts the offsets in its own files, and makes those of Parquet's. There, a string that is not
    // UTF-8 is left for the reader of the lines, which knows its row.
    const arrow::Status status = batch_->ValidateFull();
    if (!parquet_ || status.message().find("UTF8") == std::string::npos) require_ok(status);
  }

  // A page of each column at a time, however large the row groups are.
  void open_parquet() {
    constexpr int64_t kBatchRows = 64;
    parquet::ReaderProperties pages(arrow::system_memory_pool());
    pages.enable_buffered_stream();
    pages.set_page_checksum_verification(true);
    parquet::ArrowReaderProperties batches;
    batches.set_batch_size(kBatchRows);
    batches.set_pre_buffer(false);
    batches.set_arrow_extensions_enabled(true);
    parquet::arrow::FileReaderBuilder builder;
    require_ok(builder.Open(file_, pages));
    parquet_ = value_of(builder.memory_pool(arrow::system_memory_pool())->properties(batches)->Build());

    std::vector<int> every;
    std::vector<int> only;
    for (const parquet::arrow::SchemaField& column : parquet_->manifest().schema_fields) {
      list_leaves(column, every);
      if (is_wanted(*column.field)) list_leaves(column, only);
    }
    std::vector<int> groups(parquet_->num_row_groups());
    std::iota(groups.begin(), groups.end(), 0);
    const std::shared_ptr reader =
        value_of(parquet_->GetRecordBatchReader(groups, only.empty() ? every : only));
    next_batch_ = [this, reader,
                   rows = static_cast<double>(parquet_->parquet_reader()->metadata()->num_rows())] {
      BatchPointer batch = value_of(reader->Next());
      if (batch)
        share_read_ =
            std::min(1.0, share_read_ + static_cast<double>(batch->num_rows()) / std::max(1.0, rows));
      return batch;
    };
  }

  std::shared_ptr<arrow::io::ReadableFile> file_;
  int64_t size_ = value_of(file_->GetSize());
  std::vector<std::string> columns_;
  bool names_only_ = false;
  std::unique_ptr<parquet::arrow::FileReader> parquet_;
  std::function<BatchPointer()> next_batch_;  // null at the end
  double share_read_ = 0;
  BatchPointer batch_;
  int64_t row_ = 0;
};

}  // namespace
}  // namespace kerf

kerf::ArrowRows* kerf_open_arrow_rows(const char* path, const std::vector<std::string>& columns) {
  return new kerf::FileRows(path, columns);
}
