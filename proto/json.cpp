#include "proto/json.h"

#include <nlohmann/json.hpp>

#include <stdexcept>
#include <vector>

namespace kerf::proto {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using Json = nlohmann::ordered_json;

Json object_of(const Message& message);

// `index` is the element of a repeated field.
Json value_of(const Message& message, const FieldDescriptor* field, int index) {
  const auto& get = *message.GetReflection();
  const bool one = !field->is_repeated();
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return one ? get.GetInt32(message, field) : get.GetRepeatedInt32(message, field, index);
    case FieldDescriptor::CPPTYPE_INT64:
      return one ? get.GetInt64(message, field) : get.GetRepeatedInt64(message, field, index);
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return one ? get.GetDouble(message, field) : get.GetRepeatedDouble(message, field, index);
    case FieldDescriptor::CPPTYPE_BOOL:
      return one ? get.GetBool(message, field) : get.GetRepeatedBool(message, field, index);
    case FieldDescriptor::CPPTYPE_STRING:
      return one ? get.GetString(message, field) : get.GetRepeatedString(message, field, index);
    case FieldDescriptor::CPPTYPE_ENUM:
      return std::string(
          (one ? get.GetEnum(message, field) : get.GetRepeatedEnum(message, field, index))->name());
    case FieldDescriptor::CPPTYPE_MESSAGE:
      return object_of(one ? get.GetMessage(message, field) : get.GetRepeatedMessage(message, field, index));
    default: throw std::logic_error("no JSON form for the type of " + std::string(field->full_name()));
  }
}

Json object_of(const Message& message) {
  std::vector<const FieldDescriptor*> fields;
  message.GetReflection()->ListFields(message, &fields);
  Json object = Json::object();
  for (const FieldDescriptor* field : fields) {
    Json& entry = object[std::string(field->name())];
    if (!field->is_repeated()) {
      entry = value_of(message, field, 0);
      continue;
    }
    for (int i = 0; i < message.GetReflection()->FieldSize(message, field); ++i) {
      entry.push_back(value_of(message, field, i));
    }
  }
  return object;
}

}  // namespace

std::string to_json(const Message& message, int indent) {
  return object_of(message).dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace kerf::proto
