#include "proto/comments.h"

#include <embedded/config_schema.h>
#include <google/protobuf/descriptor.pb.h>

#include <memory>
#include <sstream>
#include <stdexcept>

namespace kerf::proto {
namespace {

using google::protobuf::DescriptorPool;

// Generated code has no comments, so the build embeds a description of the schema that does.
std::unique_ptr<DescriptorPool> load_commented_schema() {
  google::protobuf::FileDescriptorProto imported;
  google::protobuf::FileDescriptorProto::descriptor()->file()->CopyTo(&imported);
  google::protobuf::FileDescriptorSet schema;
  auto pool = std::make_unique<DescriptorPool>();
  if (!schema.ParseFromString(std::string(embedded::config_schema())) ||
      pool->BuildFile(imported) == nullptr || pool->BuildFile(schema.file(0)) == nullptr) {
    throw std::logic_error("the embedded config schema does not load");
  }
  return pool;
}

const DescriptorPool& commented_schema() {
  static const std::unique_ptr<DescriptorPool> pool = load_commented_schema();
  return *pool;
}

template <class Described>
std::string comment_in_one_line(const Described* described) {
  google::protobuf::SourceLocation place;
  if (described == nullptr || !described->GetSourceLocation(&place)) return "";
  std::istringstream words(place.leading_comments + place.trailing_comments);
  std::string line;
  for (std::string word; words >> word;) line.append(line.empty() ? "" : " ").append(word);
  return line;
}

}  // namespace

std::string comment_on(const google::protobuf::FieldDescriptor* field) {
  return comment_in_one_line(commented_schema().FindFieldByName(field->full_name()));
}

std::string comment_on(const google::protobuf::Descriptor* message) {
  return comment_in_one_line(commented_schema().FindMessageTypeByName(message->full_name()));
}

}  // namespace kerf::proto
