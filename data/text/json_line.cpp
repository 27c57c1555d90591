#include "data/text/json_line.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <vector>

#include "data/text/utf8.h"

namespace kerf {
namespace {

class FieldFinder final : public nlohmann::json_sax<nlohmann::json> {
 public:
  FieldFinder(const std::string& field, JsonLine& line) : field_(field), line_(line) {}

  bool null() override { return value("null"); }
  bool boolean(bool /*value*/) override { return value("a boolean"); }
  bool number_integer(int64_t /*value*/) override { return value("a number"); }
  bool number_unsigned(uint64_t /*value*/) override { return value("a number"); }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return value("a number"); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool string(std::string& text) override {
    if (!std::exchange(is_wanted_, false)) return value("a string");
    line_.text = std::move(text);
    return true;
  }
  bool start_object(size_t /*size*/) override { return (depth_ == 0 || value("an object")) && descend(); }
  bool start_array(size_t /*size*/) override { return value("an array") && descend(); }
  bool end_object() override { return --depth_ >= 0; }
  bool end_array() override { return --depth_ >= 0; }
  bool key(std::string& name) override {
    if (depth_ > 1) return true;
    is_wanted_ = name == field_;
    if (is_wanted_ && std::exchange(line_.has_field, true))
      line_.fault = fmt::format("the field '{}' is given twice", field_);
    return true;
  }
  bool parse_error(size_t position, const std::string& /*token*/,
                   const nlohmann::json::exception& /*failure*/) override {
    line_.fault = fmt::format("the line is not JSON, at byte {}", position);
    return false;
  }

 private:
  bool value(std::string_view kind) {
    if (depth_ == 0) line_.fault = fmt::format("the line is {}, not a JSON object", kind);
    if (std::exchange(is_wanted_, false))
      line_.fault = fmt::format("the field '{}' is {}, not a string", field_, kind);
    return depth_ > 0;
  }

  bool descend() {
    if (++depth_ <= kDeepestJsonLine) return true;
    line_.fault = fmt::format("the line is nested more than {} deep", kDeepestJsonLine);
    return false;
  }

  const std::string& field_;
  JsonLine& line_;
  int depth_ = 0;
  bool is_wanted_ = false;
};

}  // namespace

JsonLine read_json_line(std::string_view line, const std::string& field) {
  JsonLine result;
  FieldFinder finder(field, result);
  result.is_object = nlohmann::json::sax_parse(line, &finder);
  if (result.is_object && !result.has_field)
    result.fault = fmt::format("the line has no field '{}'; set --field (data.field)", field);
  return result;
}

}  // namespace kerf
