#include "coordinator/report/history.h"

#include <rapidjson/reader.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <fstream>
#include <limits>
#include <optional>

#include "core/error.h"

namespace kerf {
namespace {

constexpr std::streamsize kLongestRow = 4 << 20;
constexpr size_t kMostRouters = 4096;
constexpr double kNotANumber = std::numeric_limits<double>::quiet_NaN();

// A flag is 1 or 0; null, which is how a value that is not finite is written, is NaN.
struct MetricsRow {
  using Field = std::optional<double>;

  std::array<Field, History::kCurves.size()> curves;
  Field step, tokens, step_seconds, peak_bytes, skipped, spike, collapsed;
  std::vector<History::Router> routers;
  Field compute, communication, bubble, data;

  Field* find(std::string_view key) {
    const auto* curve = std::ranges::find(History::kCurves, key);
    if (curve != History::kCurves.end()) return &curves.at(curve - History::kCurves.begin());
    if (key == "step") return &step;
    if (key == "tokens") return &tokens;
    if (key == "step_seconds") return &step_seconds;
    if (key == "peak_bytes") return &peak_bytes;
    if (key == "skipped") return &skipped;
    if (key == "collapsed") return &collapsed;
    return key == "spike" ? &spike : nullptr;
  }

  Field* find_in_router(std::string_view key) {
    if (routers.empty()) return nullptr;
    if (key == "layer") return &routers.back().layer;
    if (key == "load") return &routers.back().load;
    if (key == "unused") return &routers.back().unused;
    return key == "collapsed" ? &routers.back().collapsed : nullptr;
  }

  Field* find_in_seconds(std::string_view key) {
    if (key == "compute") return &compute;
    if (key == "communication") return &communication;
    if (key == "bubble") return &bubble;
    return key == "data" ? &data : nullptr;
  }
};

// Follows the parser through a line, and converts only the numbers that are wanted.
// NOLINTBEGIN(readability-identifier-naming): RapidJSON names the methods
class RowFiller final : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, RowFiller> {
 public:
  explicit RowFiller(MetricsRow& row) : row_(row) {}

  bool Key(const char* text, rapidjson::SizeType length, bool /*copy*/) {
    const std::string_view key(text, length);
    if (depth_ == 1) {
      is_in_seconds_ = key == "seconds";
      is_in_routers_ = key == "routers";
      wanted_ = row_.find(key);
    } else if (is_in_routers_) {
      wanted_ = depth_ == 3 ? row_.find_in_router(key) : nullptr;
    } else {
      wanted_ = depth_ == 2 && is_in_seconds_ ? row_.find_in_seconds(key) : nullptr;
    }
    return true;
  }
  bool RawNumber(const char* text, rapidjson::SizeType length, bool /*copy*/) {
    double value = kNotANumber;
    if (wanted_ != nullptr) std::from_chars(text, text + length, value);
    return take(value);
  }
  bool Null() { return take(kNotANumber); }
  bool Bool(bool value) { return take(value ? 1 : 0); }
  bool StartObject() {
    if (is_in_routers_ && depth_ == 2 && row_.routers.size() < kMostRouters) row_.routers.emplace_back();
    return nest(1);
  }
  bool EndObject(rapidjson::SizeType /*members*/) { return nest(-1); }
  bool StartArray() { return nest(1); }
  bool EndArray(rapidjson::SizeType /*elements*/) { return nest(-1); }

 private:
  bool take(double value) {
    if (wanted_ != nullptr) *wanted_ = value;
    return true;
  }
  bool nest(int change) {
    depth_ += change;
    wanted_ = nullptr;
    return true;
  }

  MetricsRow& row_;
  MetricsRow::Field* wanted_ = nullptr;
  int depth_ = 0;
  bool is_in_seconds_ = false;
  bool is_in_routers_ = false;
};
// NOLINTEND(readability-identifier-naming)

double amount_in(const MetricsRow::Field& field) {
  return field && std::isfinite(*field) ? std::max(0.0, *field) : 0;
}

// False if the row has no place after those so far.
bool add_row(MetricsRow& row, History& history) {
  const double number = amount_in(row.step);
  if (number > std::numeric_limits<int32_t>::max() || number != std::floor(number)) return false;
  const auto step = static_cast<int64_t>(number);
  if (step <= history.last_step) return false;
  if (history.steps++ == 0) history.first_step = step;
  history.last_step = step;

  bool is_finite = true;
  for (size_t i = 0; i < row.curves.size(); ++i) {
    if (const MetricsRow::Field& value = row.curves[i]) {
      history.curves[i].add(step, *value);
      is_finite = is_finite && std::isfinite(*value);
    }
  }
  if (!is_finite) history.not_finite.add(step, 1);
  if (row.skipped == 1) history.skipped.add(step, 1);
  if (row.collapsed == 1) history.collapses.add(step, 1);
  history.routers = std::move(row.routers);
  if (row.spike == 1) history.spikes.add(step, 1);

  history.seconds += amount_in(row.step_seconds);
  history.elapsed.add(step, history.seconds);
  // Rows of kerf 0.1 have no count.
  const double own = amount_in(*row.find("tokens_per_second")) * amount_in(row.step_seconds);
  const double before = history.steps > 1 ? history.tokens.latest() : own * static_cast<double>(step - 1);
  history.tokens.add(step, row.tokens ? amount_in(row.tokens) : before + own);
  history.step_tokens += own;
  history.peak_bytes = std::max(history.peak_bytes, amount_in(row.peak_bytes));
  if (row.compute) {
    proto::Account& total = history.account;
    total.set_compute(total.compute() + amount_in(row.compute));
    total.set_communication(total.communication() + amount_in(row.communication));
    total.set_bubble(total.bubble() + amount_in(row.bubble));
    total.set_data(total.data() + amount_in(row.data));
    ++history.accounted_steps;
  }
  return true;
}

}  // namespace

History read_history(const fs::path& metrics) {
  constexpr unsigned kFlags =
      rapidjson::kParseInsituFlag | rapidjson::kParseIterativeFlag | rapidjson::kParseNumbersAsStringsFlag;
  if (!fs::is_regular_file(metrics)) throw InputError("{} is not a file", metrics.string());
  const File readable(metrics, File::Mode::read);  // says why not, as a stream does not
  std::ifstream lines(metrics, std::ios::binary);
  std::string line(kLongestRow, '\0');
  rapidjson::Reader parser;
  History history;
  while (lines.peek() != std::ifstream::traits_type::eof()) {
    const bool fits = !lines.getline(line.data(), kLongestRow).fail();
    if (lines.bad()) break;
    if (!fits) {
      lines.clear();
      lines.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
    }
    if (lines.eof()) break;
    MetricsRow row;
    RowFiller filler(row);
    rapidjson::InsituStringStream text(line.data());
    if (!fits || parser.Parse<kFlags>(text, filler).IsError() || !add_row(row, history))
      ++history.unusable_lines;
  }
  if (lines.bad()) throw InputError("cannot read {} to its end", metrics.string());
  return history;
}

}  // namespace kerf
