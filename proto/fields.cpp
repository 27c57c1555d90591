#include "proto/fields.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <cctype>
#include <stdexcept>

#include "proto/config.pb.h"

namespace kerf::proto {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

std::vector<const FieldDescriptor*> fields_of(const Message& message) {
  std::vector<const FieldDescriptor*> fields(message.GetDescriptor()->field_count());
  for (size_t i = 0; i < fields.size(); ++i) fields[i] = message.GetDescriptor()->field(static_cast<int>(i));
  return fields;
}

bool is_section(const FieldDescriptor* field) {
  return field->message_type() != nullptr && !field->is_repeated();
}

// The messages that a field holds, if it is of that type.
std::vector<const Message*> sections_of(const Message& message, const FieldDescriptor* field) {
  if (field->message_type() == nullptr) return {};
  const auto& get = *message.GetReflection();
  if (!field->is_repeated()) return {&get.GetMessage(message, field)};
  std::vector<const Message*> entries(get.FieldSize(message, field));
  for (int i = 0; i < std::ssize(entries); ++i) entries[i] = &get.GetRepeatedMessage(message, field, i);
  return entries;
}

const FieldDescriptor* leader_of(const FieldDescriptor* field) {
  return field->containing_type()->FindFieldByName(field->options().GetExtension(rule).follows());
}

double number_of(const Message& message, const FieldDescriptor* field) {
  const auto& get = *message.GetReflection();
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32: return get.GetInt32(message, field);
    case FieldDescriptor::CPPTYPE_INT64: return static_cast<double>(get.GetInt64(message, field));
    default: return get.GetDouble(message, field);
  }
}

std::optional<std::string> broken_limit(const FieldDescriptor* field, double number,
                                        const std::string& text) {
  const Rule& limits = field->options().GetExtension(rule);
  const auto broken = [&](std::string_view how, const auto& limit) {
    return fmt::format("{}={} {} {}", field->name(), text, how, limit);
  };
  if (limits.has_min() && !(number >= limits.min())) return broken("must be at least", limits.min());
  if (limits.has_above() && !(number > limits.above())) return broken("must be above", limits.above());
  if (limits.has_max() && !(number <= limits.max())) return broken("must be at most", limits.max());
  if (limits.has_below() && !(number < limits.below())) return broken("must be below", limits.below());
  return std::nullopt;
}

// Any field but a section, in one line.
std::string summary_of(const Message& message, const FieldDescriptor* field) {
  const auto& get = *message.GetReflection();
  if (!field->is_repeated()) {
    return get.HasField(message, field) || field->has_default_value() ? text_of(message, field) : "unset";
  }
  std::vector<std::string> entries;
  if (field->message_type() == nullptr) entries = words_of(message, field);
  for (const Message* entry : sections_of(message, field)) entries.push_back(one_line(*entry));
  return fmt::format("[{}]", fmt::join(entries, ", "));
}

}  // namespace

void fill_defaults(Message& message) {
  const auto& set = *message.GetReflection();
  for (const FieldDescriptor* field : fields_of(message)) {
    if (is_section(field)) {
      const bool was_given = set.HasField(message, field);
      Message& section = *set.MutableMessage(&message, field);
      fill_defaults(section);
      if (!was_given && section.ByteSizeLong() == 0) set.ClearField(&message, field);
    }
    const bool is_set = field->containing_oneof() != nullptr
                            ? set.HasOneof(message, field->containing_oneof())
                            : field->is_repeated() || set.HasField(message, field);
    if (!field->has_default_value() || is_set) continue;
    switch (field->cpp_type()) {
      case FieldDescriptor::CPPTYPE_INT32: set.SetInt32(&message, field, field->default_value_int32()); break;
      case FieldDescriptor::CPPTYPE_INT64: set.SetInt64(&message, field, field->default_value_int64()); break;
      case FieldDescriptor::CPPTYPE_DOUBLE:
        set.SetDouble(&message, field, field->default_value_double());
        break;
      case FieldDescriptor::CPPTYPE_BOOL: set.SetBool(&message, field, field->default_value_bool()); break;
      case FieldDescriptor::CPPTYPE_ENUM: set.SetEnum(&message, field, field->default_value_enum()); break;
      case FieldDescriptor::CPPTYPE_STRING:
        set.SetString(&message, field, std::string(field->default_value_string()));
        break;
      default: throw std::logic_error(fmt::format("no default for the type of {}", field->full_name()));
    }
  }
}

std::string word_for(const google::protobuf::EnumValueDescriptor* value) {
  const std::string_view type = value->type()->name();
  const auto words =
      std::ranges::count_if(type, [](unsigned char letter) { return std::isupper(letter) != 0; });
  std::string word(
      value->name().substr(type.size() + words));  // the prefix has an underscore after each word
  for (char& letter : word) letter = static_cast<char>(std::tolower(letter));
  return word;
}

std::string one_line(const Message& message) {
  google::protobuf::TextFormat::Printer printer;
  printer.SetSingleLineMode(true);
  std::string text;
  if (printer.PrintToString(message, &text) && text.ends_with(' ')) text.pop_back();
  return text;
}

std::vector<std::string> words_of(const Message& message, const FieldDescriptor* field) {
  const auto& get = *message.GetReflection();
  std::vector<std::string> words(get.FieldSize(message, field));
  for (int i = 0; i < std::ssize(words); ++i) {
    switch (field->cpp_type()) {
      case FieldDescriptor::CPPTYPE_ENUM: words[i] = word_for(get.GetRepeatedEnum(message, field, i)); break;
      case FieldDescriptor::CPPTYPE_DOUBLE:
        words[i] = fmt::to_string(get.GetRepeatedDouble(message, field, i));
        break;
      default: words[i] = fmt::to_string(get.GetRepeatedInt32(message, field, i));
    }
  }
  return words;
}

std::string text_of(const Message& message, const FieldDescriptor* field) {
  const auto& get = *message.GetReflection();
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32: return fmt::to_string(get.GetInt32(message, field));
    case FieldDescriptor::CPPTYPE_INT64: return fmt::to_string(get.GetInt64(message, field));
    case FieldDescriptor::CPPTYPE_DOUBLE: return fmt::to_string(get.GetDouble(message, field));
    case FieldDescriptor::CPPTYPE_BOOL: return fmt::to_string(get.GetBool(message, field));
    case FieldDescriptor::CPPTYPE_ENUM: return word_for(get.GetEnum(message, field));
    case FieldDescriptor::CPPTYPE_STRING: return get.GetString(message, field);
    default: throw std::logic_error(fmt::format("no text for the type of {}", field->full_name()));
  }
}

std::optional<std::string> broken_rule(const Message& message, const FieldDescriptor* field) {
  if (!field->options().HasExtension(rule) || field->cpp_type() == FieldDescriptor::CPPTYPE_BOOL ||
      field->cpp_type() == FieldDescriptor::CPPTYPE_ENUM)
    return std::nullopt;
  const auto& get = *message.GetReflection();
  if (!field->is_repeated()) {
    if (!get.HasField(message, field)) return std::nullopt;
    return broken_limit(field, number_of(message, field), text_of(message, field));
  }
  for (const std::string& entry : words_of(message, field)) {
    if (auto broken = broken_limit(field, std::strtod(entry.c_str(), nullptr), entry)) return broken;
  }
  return std::nullopt;
}

std::optional<std::string> find_broken_rule(const Message& message) {
  for (const FieldDescriptor* field : fields_of(message)) {
    if (auto broken = broken_rule(message, field)) return broken;
    for (const Message* section : sections_of(message, field)) {
      if (const auto broken = find_broken_rule(*section)) return fmt::format("{}.{}", field->name(), *broken);
    }
  }
  return std::nullopt;
}

void clear_followers(Message& section, const FieldDescriptor* leader) {
  for (const FieldDescriptor* field : fields_of(section)) {
    if (leader_of(field) == leader) section.GetReflection()->ClearField(&section, field);
  }
}

void overlay(Message& lower, const Message& upper) {
  const auto& access = *lower.GetReflection();
  std::vector<const FieldDescriptor*> given;
  access.ListFields(upper, &given);
  for (const FieldDescriptor* field : given) {
    clear_followers(lower, field);
    if (field->is_repeated()) access.ClearField(&lower, field);
  }
  lower.MergeFrom(upper);
}

void follow_leaders(Message& section) {
  const auto& access = *section.GetReflection();
  std::vector<const FieldDescriptor*> leaders;
  for (const FieldDescriptor* field : fields_of(section)) {
    const FieldDescriptor* leader = leader_of(field);
    if (leader == nullptr || !access.HasField(section, leader)) continue;
    leaders.push_back(leader);
    if (access.HasField(section, field)) continue;
    if (field->cpp_type() == FieldDescriptor::CPPTYPE_BOOL) {
      access.SetBool(&section, field, access.GetBool(section, leader));
    } else {
      access.SetDouble(&section, field, access.GetDouble(section, leader));
    }
  }
  for (const FieldDescriptor* leader : leaders) access.ClearField(&section, leader);
}

std::vector<Difference> differences(const Message& before, const Message& after) {
  const auto& get = *before.GetReflection();
  std::vector<Difference> found;
  for (const FieldDescriptor* field : fields_of(before)) {
    if (is_section(field)) {
      for (Difference& inner : differences(get.GetMessage(before, field), get.GetMessage(after, field))) {
        inner.key = fmt::format("{}.{}", field->name(), inner.key);
        found.push_back(std::move(inner));
      }
    } else if (Difference pair{std::string(field->name()), summary_of(before, field),
                               summary_of(after, field)};
               pair.before != pair.after) {
      found.push_back(std::move(pair));
    }
  }
  return found;
}

}  // namespace kerf::proto
