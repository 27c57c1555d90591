#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <sstream>
#include <vector>

#include "core/file_names.h"
#include "core/input_limits.h"
#include "core/unicode.h"
#include "core/units.h"
#include "data/text/records.h"

namespace kerf {
namespace {

std::string_view trimmed(std::string_view cell) {
  cell.remove_prefix(std::min(cell.find_first_not_of(' '), cell.size()));
  return cell.substr(0, cell.find_last_not_of(' ') + 1);
}

// Of the names that are the column's, or failing that are so but for case and spaces.
std::vector<size_t> places_of(const std::vector<std::string>& names, const std::string& column) {
  std::vector<size_t> exact;
  std::vector<size_t> loose;
  for (size_t place = 0; place < names.size(); ++place) {
    if (names[place] == column) exact.push_back(place);
    if (lower_case(std::string(trimmed(names[place]))) == lower_case(column)) loose.push_back(place);
  }
  return exact.empty() ? loose : exact;
}

struct TableRow {
  std::vector<std::string> cells;
  int64_t line = 1;
};

// The rows of RFC 4180, without the empty ones. A quote within a plain cell stands for itself, as it does to
// Python.
class TableRows {
 public:
  TableRows(TextStream& stream, TableDialect dialect) : stream_(stream), dialect_(dialect) {}

  std::optional<TableRow> next() {
    for (row_line_ = line_; peek(); row_line_ = line_) {
      TableRow row{.line = row_line_};
      row_bytes_ = 0;
      while (read_cell(row.cells.emplace_back())) {
        if (row.cells.size() >= kMostColumns) refuse_size();
      }
      if (std::ranges::any_of(row.cells, [](const std::string& cell) { return !trimmed(cell).empty(); }))
        return row;
    }
    return std::nullopt;
  }

  int64_t line() const { return row_line_; }

 private:
  static constexpr size_t kMostColumns = 1 << 16;

  // None at the end.
  std::optional<char> peek() {
    if (rest_.empty() && !has_ended_) rest_ = stream_.next();
    has_ended_ = rest_.empty();
    return has_ended_ ? std::nullopt : std::optional(rest_.front());
  }

  std::string_view take(size_t bytes) {
    const std::string_view taken = rest_.substr(0, bytes);
    rest_.remove_prefix(taken.size());
    line_ += std::ranges::count(taken, '\n');
    row_bytes_ += taken.size();
    if (row_bytes_ > kLongestStretch) refuse_size();
    return taken;
  }

  bool take_if(char wanted) { return peek() == wanted && !take(1).empty(); }

  template <class Stops>
  void append_until(const Stops& stops, std::string& cell) {
    while (peek() && !stops(rest_.front())) cell += take(std::ranges::find_if(rest_, stops) - rest_.begin());
  }

  bool is_padding(char letter) const {
    return dialect_.is_padded && (letter == ' ' || letter == '\t') && letter != dialect_.delimiter;
  }

  void skip_padding() {
    while (peek() && is_padding(rest_.front())) take(1);
  }

  // Returns whether the row has another.
  bool read_cell(std::string& cell) {
    const auto ends_cell = [&](char letter) {
      return letter == dialect_.delimiter || letter == '\n' || letter == '\r';
    };
    skip_padding();
    if (dialect_.has_quotes && take_if('"')) {
      for (;; cell += '"') {
        append_until([](char letter) { return letter == '"'; }, cell);
        if (!take_if('"')) fail_at_quote("is never closed");
        if (!take_if('"')) break;
      }
      skip_padding();
      if (peek() && !ends_cell(rest_.front())) fail_at_quote("is followed by more text");
    } else {
      append_until(ends_cell, cell);
      while (!cell.empty() && is_padding(cell.back())) cell.pop_back();
    }
    return peek() && take(1).front() == dialect_.delimiter;
  }

  [[noreturn]] static void refuse_size() {
    throw StreamFault("the row has more than {} or {} cells, the limits; is a quote left open?",
                      format_bytes(kLongestStretch), kMostColumns);
  }

  [[noreturn]] void fail_at_quote(std::string_view cause) const {
    throw StreamFault(
        "a quoted cell {}; {}", cause,
        dialect_.delimiter == '\t'
            ? "if quotes in this file are plain text, set data.format (for prepare, --format) to unquoted_tsv"
            : "a quote within quotes must be doubled");
  }

  TextStream& stream_;
  TableDialect dialect_;
  std::string_view rest_;  // of the latest block
  size_t row_bytes_ = 0;
  int64_t row_line_ = 1;
  int64_t line_ = 1;
  bool has_ended_ = false;
};

std::optional<TableRow> read_header(TableRows& rows) {
  std::optional<TableRow> header = rows.next();
  const bool is_excels_hint = header && header->cells.size() <= 2 && header->cells[0].starts_with("sep=");
  return is_excels_hint ? rows.next() : header;
}

std::string with_plain_line_ends(std::string text) {
  size_t kept = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] != '\r' || text[at + 1] != '\n') text[kept++] = text[at];
  }
  text.resize(kept);
  return text;
}

// Whether each line of it would be a row by itself. Indented code is spared the doubt.
bool may_be_merged_rows(const std::vector<std::string>& cells) {
  if (cells.size() < 2 ||
      std::ranges::none_of(cells, [](const auto& cell) { return cell.find('\n') != std::string::npos; }))
    return false;
  std::istringstream lines(fmt::format("{}", fmt::join(cells, "\t")));
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with('\t') || std::ranges::count(line, '\t') + 1 != std::ssize(cells)) return false;
  }
  return true;
}

class Table final : public Records {
 public:
  Table(TextStream& stream, TableDialect dialect, std::string column)
      : rows_(stream, dialect), column_(std::move(column)), doubts_quotes_(dialect.doubts_quotes) {}

  std::optional<Record> next() override {
    if (columns_ == 0 && !find_column()) return std::nullopt;
    std::optional<TableRow> row = rows_.next();
    if (!row) return std::nullopt;
    std::vector<std::string>& cells = row->cells;
    if (cells.size() != columns_) {
      return Record{.fault = fmt::format("the row has {}, and the header {}",
                                         counted(std::ssize(cells), "cell"), columns_),
                    .line = row->line};
    }
    if (doubts_quotes_ && may_be_merged_rows(cells)) {
      return Record{
          .fault =
              "a quoted cell spans lines that each look like a row; set data.format (for prepare, --format) "
              "to unquoted_tsv if quotes in this file are plain text, and otherwise to csv",
          .line = row->line};
    }
    std::string& text = cells[place_];
    if (const size_t at = std::min(find_invalid_utf8(text), text.find('\0')); at != std::string::npos) {
      return Record{.fault = fmt::format("byte {:#04x} is not UTF-8 text, so save the table as UTF-8",
                                         static_cast<uint8_t>(text[at])),
                    .line = row->line};
    }
    return Record{.text = with_plain_line_ends(std::move(text)), .line = row->line};
  }

  int64_t line() const override { return columns_ == 0 ? 1 : rows_.line(); }

 private:
  bool find_column() {
    const std::optional<TableRow> header = read_header(rows_);
    if (!header) return false;
    const std::vector<std::string>& names = header->cells;
    const std::vector<size_t> places = places_of(names, column_);
    if (places.size() > 1) throw StreamFault("the column {:?} is given twice", column_);
    if (places.empty()) {
      throw StreamFault(
          "the first row has no column {:?} (it has \"{}\"); name the right one with data.field (for "
          "prepare, --field), or make the header the first row; prompts and completions to fine-tune on must "
          "be JSON or Parquet",
          column_, printable(fmt::format("{}", fmt::join(names, "\", \"")), 300));
    }
    place_ = places.front();
    columns_ = names.size();
    return true;
  }

  TableRows rows_;
  std::string column_;
  bool doubts_quotes_;
  size_t place_ = 0;
  size_t columns_ = 0;  // until the header is read
};

}  // namespace

TableDialect find_dialect(const fs::path& path, proto::DataFormat format, const std::string& column) {
  const bool has_quotes = format != proto::DATA_FORMAT_UNQUOTED_TSV;
  const std::string_view delimiters = format == proto::DATA_FORMAT_CSV ? ",;\t|" : "\t";
  TableDialect widest{delimiters.front(), has_quotes};
  size_t most_cells = 0;
  for (const char delimiter : delimiters) {
    TextStream stream(path);
    TableRows rows(stream, {delimiter, has_quotes});
    try {
      const std::vector<std::string> names = read_header(rows).value_or(TableRow{}).cells;
      const bool is_padded = names.size() > 1 && names[1].starts_with(' ') && !column.starts_with(' ');
      if (!places_of(names, column).empty())
        return {delimiter, has_quotes, true, is_padded, format == proto::DATA_FORMAT_TSV};
      if (names.size() > most_cells) widest.delimiter = delimiter;
      most_cells = std::max(most_cells, names.size());
    } catch (const StreamFault&) {  // NOLINT(bugprone-empty-catch): its quotes end at another delimiter
    }
  }
  return widest;
}

std::unique_ptr<Records> table_records(TextStream& stream, TableDialect dialect, const std::string& column) {
  return std::make_unique<Table>(stream, dialect, column);
}

}  // namespace kerf
