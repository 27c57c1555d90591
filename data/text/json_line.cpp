#include "data/text/json_line.h"

#include <fmt/format.h>
#include <rapidjson/error/en.h>
#include <rapidjson/reader.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdint>
#include <optional>
#include <utility>

#include "core/unicode.h"

namespace kerf {
namespace {

constexpr std::string_view kLoneSurrogate = "a string has a lone surrogate: half of a \\u pair";

// The parser refuses a first half that stands alone, but encodes a second half as if it were a character.
bool has_surrogate(std::string_view text) {
  for (size_t at = text.find('\xed'); at != std::string_view::npos; at = text.find('\xed', at + 1)) {
    if (at + 1 < text.size() && static_cast<uint8_t>(text[at + 1]) >= 0xa0) return true;
  }
  return false;
}

// Follows the parser through a line. Its views point into the line, which is unescaped in place.
// NOLINTBEGIN(readability-identifier-naming): RapidJSON names the methods
class FieldFinder final : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, FieldFinder> {
 public:
  FieldFinder(std::optional<std::string_view> field, std::string_view noun, JsonLine& line)
      : field_(field), noun_(noun), line_(line) {}

  bool Null() { return value("null"); }
  bool Bool(bool /*value*/) { return value("a boolean"); }
  bool RawNumber(const char* /*text*/, size_t /*size*/, bool /*copy*/) { return value("a number"); }
  bool String(const char* text, size_t size, bool /*copy*/) {
    if (has_surrogate({text, size})) line_.fault = kLoneSurrogate;
    if (std::exchange(is_wanted_, false)) text_ = {text, size};
    return value("a string");
  }
  bool StartObject() { return (depth_ == 0 || value("an object")) && descend(); }
  bool StartArray() { return value("an array") && descend(); }
  bool EndObject(size_t /*size*/) { return --depth_ >= 0; }
  bool EndArray(size_t /*size*/) { return --depth_ >= 0; }
  bool Key(const char* text, size_t size, bool /*copy*/) {
    if (depth_ > 1) return true;
    const std::string_view key(text, size);
    if (key_count_ < keys_.size()) keys_[key_count_] = key;
    ++key_count_;
    is_wanted_ = key == field_;
    if (is_wanted_ && std::exchange(line_.has_field, true))
      line_.fault = fmt::format("the field {:?} is given twice", key);
    return true;
  }

  std::string_view text() const { return text_; }

  std::string list_keys() const {
    constexpr size_t kLongestKey = 40;
    std::string list;
    for (size_t i = 0; i < std::min(key_count_, keys_.size()); ++i) {
      list += fmt::format("{}{:?}{}", i == 0 ? "" : ", ", keys_[i].substr(0, kLongestKey),
                          keys_[i].size() > kLongestKey ? "..." : "");
    }
    if (key_count_ > keys_.size()) list += fmt::format(" and {} more", key_count_ - keys_.size());
    return key_count_ == 0 ? "none" : list;
  }

 private:
  bool value(std::string_view kind) {
    if (depth_ == 0)
      line_.fault = fmt::format("the {} is not a JSON object, but starts with {}", noun_, kind);
    if (std::exchange(is_wanted_, false))
      line_.fault = fmt::format("the field {:?} is {}, not a string", field_.value_or(""), kind);
    return depth_ > 0;
  }

  bool descend() {
    if (++depth_ <= kDeepestJsonLine) return true;
    line_.fault = fmt::format("the {} is nested more than {} deep, the limit", noun_, kDeepestJsonLine);
    return false;
  }

  std::optional<std::string_view> field_;
  std::string_view noun_;
  JsonLine& line_;
  std::string_view text_;
  std::array<std::string_view, 12> keys_;  // the first of them
  size_t key_count_ = 0;
  int depth_ = 0;
  bool is_wanted_ = false;
};
// NOLINTEND(readability-identifier-naming)

std::string describe_syntax_fault(std::string_view line, std::string_view noun,
                                  const rapidjson::ParseResult& result) {
  const size_t at = result.Offset();
  if (result.Code() == rapidjson::kParseErrorStringUnicodeSurrogateInvalid)
    return std::string(kLoneSurrogate);
  if (result.Code() == rapidjson::kParseErrorDocumentRootNotSingular && line[at - 1] == '\r')
    return "the line ends in a CR alone, where JSON Lines need LF or CRLF";
  if (at >= line.size())
    return fmt::format("the {} ends before its JSON does: it is cut short, or one of several for an object",
                       noun);
  std::string cause = rapidjson::GetParseError_En(result.Code());
  cause.front() = static_cast<char>(std::tolower(cause.front()));
  if (cause.back() == '.') cause.pop_back();
  return fmt::format("the {} is not JSON at its byte {}, {:?}: {}", noun, at + 1, line.substr(at, 20), cause);
}

JsonLine parse_json_line(std::string_view line, std::optional<std::string_view> field,
                         std::string_view noun) {
  // Python writes NaN and Infinity unasked. No number is needed, so none is converted.
  constexpr unsigned kFlags =
      rapidjson::kParseInsituFlag | rapidjson::kParseNanAndInfFlag | rapidjson::kParseNumbersAsStringsFlag;
  JsonLine json{.text = std::string(line)};
  FieldFinder finder(field, noun, json);
  rapidjson::InsituStringStream stream(json.text.data());
  const rapidjson::ParseResult result = rapidjson::Reader().Parse<kFlags>(stream, finder);
  json.is_object = !result.IsError();

  // The parser checks neither, and stops at a zero as at the end.
  if (const size_t at = std::min(find_invalid_utf8(line), line.find('\0')); at != std::string_view::npos) {
    json.fault = fmt::format("byte {:#04x} is not UTF-8 text", static_cast<uint8_t>(line[at]));
  } else if (result.IsError()) {
    if (result.Code() != rapidjson::kParseErrorTermination)
      json.fault = describe_syntax_fault(line, noun, result);
  } else if (field && !json.has_field) {
    json.fault = fmt::format(
        "the {} has no field {:?} (it has {}); name it with data.field (for prepare, --field), "
        "or to fine-tune, call them prompt and completion, or messages",
        noun, *field, finder.list_keys());
  }
  if (field && json.fault.empty()) {
    json.text.erase(0, finder.text().data() - json.text.data()).resize(finder.text().size());
  } else {
    json.text.clear();
  }
  return json;
}

}  // namespace

JsonLine read_json_line(std::string_view line, const std::string& field, std::string_view noun) {
  return parse_json_line(line, field, noun);
}

JsonLine check_json_line(std::string_view line, std::string_view noun) {
  return parse_json_line(line, std::nullopt, noun);
}

}  // namespace kerf
