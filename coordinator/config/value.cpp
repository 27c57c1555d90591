#include "coordinator/config/value.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <optional>
#include <sstream>
#include <utility>

#include "core/error.h"
#include "core/file.h"
#include "core/file_names.h"
#include "core/input_limits.h"
#include "proto/config.pb.h"
#include "proto/fields.h"

namespace kerf {
namespace {

using google::protobuf::FieldDescriptor;

std::string trimmed(const std::string& text) {
  constexpr std::string_view kSpaces = " \t\n";
  const size_t first = text.find_first_not_of(kSpaces);
  return first == std::string::npos ? "" : text.substr(first, text.find_last_not_of(kSpaces) + 1 - first);
}

[[noreturn]] void refuse_value(const FieldDescriptor* field, const std::string& text,
                               std::string_view fault) {
  throw InputError("{}={} {}", field->name(), printable(text, 100), fault);
}

template <class Number>
std::optional<Number> parse_all(std::string_view text) {
  Number number{};
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), number);
  return failure == std::errc{} && end == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

std::string bare_digits(std::string word) {
  std::erase(word, '_');
  return word.starts_with('+') && !word.starts_with("+-") ? word.substr(1) : word;
}

std::optional<double> parse_real(const std::string& word) {
  const auto number = parse_all<double>(bare_digits(word));
  return number && std::isfinite(*number) ? number : std::nullopt;
}

// With k, M, B or T after it. That is read as an exponent, so that 1.3B is rounded once and comes out whole.
std::optional<double> parse_count(std::string word) {
  if (const size_t unit = std::string_view("kmbt").find(word.empty() ? ' ' : word.back()); unit < 4)
    word.replace(word.size() - 1, 1, fmt::format("e{}", 3 * (unit + 1)));
  return parse_real(word);
}

std::optional<bool> parse_switch(const std::string& word) {
  if (word == "true" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "no" || word == "off") return false;
  return std::nullopt;
}

int64_t read_whole(const FieldDescriptor* field, const std::string& word, const std::string& text) {
  const auto number = parse_whole(word);
  if (!number) refuse_value(field, text, "is not a whole number");
  // Much of the world writes ten thousand as 10.000.
  if (*number > 0 && *number < 1000 && word.ends_with(".000"))
    refuse_value(field, text, fmt::format("is ambiguous; write {0} or {0}_000", *number));
  return *number;
}

int32_t read_int32(const FieldDescriptor* field, const std::string& text) {
  const int64_t number = read_whole(field, lower_case(trimmed(text)), text);
  if (!std::in_range<int32_t>(number)) refuse_value(field, text, "is out of range");
  return static_cast<int32_t>(number);
}

// So that llm.c, GPT-2 and zero-bubble are words too.
std::string bare_word(std::string word) {
  std::erase_if(word, [](char letter) { return std::string_view("._- ").find(letter) != std::string::npos; });
  return word;
}

const google::protobuf::EnumValueDescriptor* parse_choice(const FieldDescriptor* field,
                                                          const std::string& text) {
  std::string word = bare_word(lower_case(trimmed(text)));
  if (word == "false") word = "off";  // as a YAML 1.1 tool writes it back
  if (word == "bf16") word = "bfloat16";
  if (word == "fp32") word = "float32";
  std::vector<std::string> words;
  for (int i = 0; i < field->enum_type()->value_count(); ++i) {
    const auto* value = field->enum_type()->value(i);
    if (bare_word(words.emplace_back(proto::word_for(value))) == word) return value;
  }
  refuse_value(field, text,
               fmt::format("is not among those that this version of kerf has: {}", fmt::join(words, ", ")));
}

std::string read_text(const FieldDescriptor* field, const std::string& text) {
  if (text.empty()) throw InputError("{} is empty", field->name());
  const bool is_path = field->name() != "eod" && field->name() != "field";
  if (is_path && text.find('\0') != std::string::npos) refuse_value(field, text, "has a zero byte");
  return is_path ? with_home(text).string() : text;
}

void add_entries(google::protobuf::Message& section, const FieldDescriptor* field, const std::string& text) {
  const auto& set = *section.GetReflection();
  std::istringstream words(text);
  for (std::string word; std::getline(words >> std::ws, word, ',');) {
    if (field->enum_type() != nullptr) {
      set.AddEnum(&section, field, parse_choice(field, word));
    } else if (field->cpp_type() == FieldDescriptor::CPPTYPE_DOUBLE) {
      const std::optional<double> number = parse_real(trimmed(word));
      if (!number) refuse_value(field, word, "is not a number");
      set.AddDouble(&section, field, *number);
    } else {
      set.AddInt32(&section, field, read_int32(field, word));
    }
  }
}

void set_value(google::protobuf::Message& section, const FieldDescriptor* field, const std::string& text) {
  const auto& set = *section.GetReflection();
  const std::string word = lower_case(trimmed(text));
  if (word == "auto" && field->options().GetExtension(proto::rule).automatic()) {
    set.ClearField(&section, field);
    return;
  }
  const auto parsed = [&](const auto& result, std::string_view kind) {
    if (!result) refuse_value(field, text, fmt::format("is not {}", kind));
    return *result;
  };
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32: set.SetInt32(&section, field, read_int32(field, text)); break;
    case FieldDescriptor::CPPTYPE_INT64: set.SetInt64(&section, field, read_whole(field, word, text)); break;
    case FieldDescriptor::CPPTYPE_DOUBLE:
      // A weight is often a count of tokens. Elsewhere, 30m is more likely to mean minutes.
      set.SetDouble(&section, field,
                    parsed(field->name() == "weight" ? parse_count(word) : parse_real(word), "a number"));
      break;
    case FieldDescriptor::CPPTYPE_BOOL:
      set.SetBool(&section, field, parsed(parse_switch(word), "true or false"));
      break;
    case FieldDescriptor::CPPTYPE_ENUM: set.SetEnum(&section, field, parse_choice(field, text)); break;
    default: set.SetString(&section, field, read_text(field, text));
  }
}

}  // namespace

std::optional<int64_t> parse_whole(const std::string& word) {
  if (const auto exact = parse_all<int64_t>(bare_digits(word))) return exact;
  const auto real = parse_count(word);
  if (!real || *real != std::round(*real) || std::abs(*real) > 0x1p53) return std::nullopt;
  return static_cast<int64_t>(*real);
}

void set_from_text(google::protobuf::Message& section, const FieldDescriptor* field,
                   const std::string& text) {
  field->is_repeated() ? add_entries(section, field, text) : set_value(section, field, text);
  if (const auto broken = proto::broken_rule(section, field)) throw InputError("{}", *broken);
}

}  // namespace kerf
