#include "coordinator/config/writer.h"

#include <yaml-cpp/yaml.h>

#include "core/unicode.h"
#include "proto/fields.h"

namespace kerf {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

void write_section(YAML::Emitter& out, const Message& section);

// A path may hold any bytes, and the emitter puts U+FFFD for those that are no characters.
void write_text(YAML::Emitter& out, const std::string& text) {
  YAML::Emitter trial;
  trial << YAML::DoubleQuoted << text;
  const bool is_replaced = std::string_view(trial.c_str()).find("\ufffd") != std::string_view::npos;
  if (is_replaced || find_invalid_utf8(text) != std::string::npos) {
    out << YAML::Binary(reinterpret_cast<const unsigned char*>(text.data()), text.size());
  } else {
    out << YAML::DoubleQuoted << text;
  }
}

void write_value(YAML::Emitter& out, const Message& section, const FieldDescriptor* field) {
  const auto& get = *section.GetReflection();
  if (field->is_repeated() && field->message_type() == nullptr) {
    out << YAML::Flow << proto::words_of(section, field);
  } else if (field->is_repeated()) {
    out << YAML::BeginSeq;
    for (int i = 0; i < get.FieldSize(section, field); ++i)
      write_section(out, get.GetRepeatedMessage(section, field, i));
    out << YAML::EndSeq;
  } else if (field->message_type() != nullptr) {
    write_section(out, get.GetMessage(section, field));
  } else if (!get.HasField(section, field)) {
    out << "auto";
  } else if (field->cpp_type() == FieldDescriptor::CPPTYPE_STRING) {
    write_text(out, get.GetString(section, field));
  } else {
    std::string text = proto::text_of(section, field);
    // YAML 1.1 readers, PyYAML among them, take 1e-05 for a string and 1.0e-05 for a number.
    if (field->cpp_type() == FieldDescriptor::CPPTYPE_DOUBLE && text.find('.') == std::string::npos) {
      text.insert(std::min(text.size(), text.find('e')), ".0");
    }
    if (text == "off") out << YAML::DoubleQuoted;
    out << text;
  }
}

void write_section(YAML::Emitter& out, const Message& section) {
  const auto& get = *section.GetReflection();
  out << YAML::BeginMap;
  for (int i = 0; i < section.GetDescriptor()->field_count(); ++i) {
    const FieldDescriptor* field = section.GetDescriptor()->field(i);
    const bool is_set =
        field->is_repeated() ? get.FieldSize(section, field) > 0 : get.HasField(section, field);
    if (!is_set && !field->options().GetExtension(proto::rule).automatic()) continue;
    out << YAML::Key << std::string(field->name()) << YAML::Value;
    write_value(out, section, field);
  }
  out << YAML::EndMap;
}

}  // namespace

std::string to_yaml(const proto::Config& config) {
  YAML::Emitter out;
  write_section(out, config);
  return std::string(out.c_str()) + "\n";
}

}  // namespace kerf
