#pragma once

#include <google/protobuf/generated_enum_reflection.h>
#include <google/protobuf/message.h>

#include <optional>
#include <string>
#include <vector>

// The config schema's fields, by reflection.
namespace kerf::proto {

// Sets each field that has a default in the schema, in this message and its sections. A section
// that has none stays absent.
void fill_defaults(google::protobuf::Message& message);

// How a config spells an enum value: PIPELINE_SCHEDULE_1F1B is 1f1b.
std::string word_for(const google::protobuf::EnumValueDescriptor* value);
template <class Enum>
  requires google::protobuf::is_proto_enum<Enum>::value
std::string word_for(Enum value) {
  return word_for(google::protobuf::GetEnumDescriptor<Enum>()->FindValueByNumber(value));
}
// The first value if the word is none of the enum's.
template <class Enum>
Enum value_of_word(const std::string& word) {
  const google::protobuf::EnumDescriptor* values = google::protobuf::GetEnumDescriptor<Enum>();
  int index = values->value_count() - 1;
  while (index > 0 && word_for(values->value(index)) != word) --index;
  return static_cast<Enum>(values->value(index)->number());
}
// protobuf's text form on one line. Its own debug strings may differ from one process to the next.
std::string one_line(const google::protobuf::Message& message);

// The words for each entry of a list of enum values, or of numbers.
std::vector<std::string> words_of(const google::protobuf::Message& message,
                                  const google::protobuf::FieldDescriptor* field);

// A field that is neither repeated nor a message, as a config spells it. Numbers keep every bit.
std::string text_of(const google::protobuf::Message& message, const google::protobuf::FieldDescriptor* field);

// How a field that is set breaks its rule, as in "heads=0 must be at least 1"; and the first of a section's
// that does.
std::optional<std::string> find_broken_rule(const google::protobuf::Message& message);
std::optional<std::string> broken_rule(const google::protobuf::Message& message,
                                       const google::protobuf::FieldDescriptor* field);

// Some keys follow another unless they are set beside it, as ffn_bias follows bias.
void clear_followers(google::protobuf::Message& section, const google::protobuf::FieldDescriptor* leader);
// Gives each unset follower its leader's value, and clears the leaders.
void follow_leaders(google::protobuf::Message& section);

// Sets in one section what another sets. A list replaces a list, and a leader unsets its followers.
void overlay(google::protobuf::Message& lower, const google::protobuf::Message& upper);

// A key whose value differs between two messages of one type. An unset key without a default has no value.
struct Difference {
  std::string key;
  std::string before;
  std::string after;
};
std::vector<Difference> differences(const google::protobuf::Message& before,
                                    const google::protobuf::Message& after);

}  // namespace kerf::proto
