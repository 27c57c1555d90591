#pragma once

#include <google/protobuf/descriptor.h>

#include <string>

// What config.proto's comments say about a field or a message, as one line. Empty if they say nothing.
namespace kerf::proto {

std::string comment_on(const google::protobuf::FieldDescriptor* field);
std::string comment_on(const google::protobuf::Descriptor* message);

}  // namespace kerf::proto
