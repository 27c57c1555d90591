#include "data/text/arrow_blocks.h"

#include "core/input_limits.h"
#include "core/plugin.h"
#include "data/arrow/rows.h"

namespace kerf {
namespace {

decltype(&kerf_open_arrow_rows) load_arrow_plugin() try {
  static void* const entry =
      load_plugin(find_plugin("libkerf_arrow.so", "Apache Arrow"), "kerf_open_arrow_rows", "Arrow");
  return reinterpret_cast<decltype(&kerf_open_arrow_rows)>(entry);
} catch (const Error& failure) {
  throw StreamFault("{}; deploy/build.sh builds one that reads Parquet and Arrow files", failure.what());
}

[[noreturn]] void refuse_arrow_file(const std::exception& failure) {
  throw StreamFault("Apache Arrow cannot read it: {}", printable(failure.what(), 300));
}

class ArrowBlocks final : public Blocks {
 public:
  ArrowBlocks(const fs::path& path, const std::vector<std::string>& columns, int64_t& bytes_read)
      : bytes_read_(bytes_read) {
    const auto open = load_arrow_plugin();
    try {
      rows_.reset(open(path.c_str(), columns));
    } catch (const std::exception& failure) {
      refuse_arrow_file(failure);
    }
  }

  std::string_view next() override {
    lines_.clear();
    try {
      while (rows_ && lines_.size() < kBytes) {
        const bool has_more = rows_->append_next(lines_);
        bytes_read_ = rows_->bytes_read();
        if (!has_more) rows_.reset();
      }
    } catch (const std::exception& failure) {
      refuse_arrow_file(failure);
    }
    return lines_;
  }

 private:
  std::unique_ptr<ArrowRows> rows_;
  int64_t& bytes_read_;
  std::string lines_;
};

}  // namespace

std::optional<proto::DataFormat> arrow_format_of(std::string_view head) {
  using namespace std::string_view_literals;
  if (head.starts_with("PAR1\x15")) return proto::DATA_FORMAT_PARQUET;
  const bool is_stream = head.starts_with("\xff\xff\xff\xff") && head.size() > 7 && head[7] == '\0';
  return is_stream || head.starts_with("ARROW1\0\0"sv) ? std::optional(proto::DATA_FORMAT_ARROW)
                                                       : std::nullopt;
}

std::unique_ptr<Blocks> arrow_rows_as_lines(const fs::path& path, const std::vector<std::string>& columns,
                                            int64_t& bytes_read) {
  return std::make_unique<ArrowBlocks>(path, columns, bytes_read);
}

}  // namespace kerf
