#pragma once

#include <google/protobuf/message.h>

#include <optional>
#include <string>

namespace kerf {

// In lower case: 1000, 1_000, 1e3 or 1.3b.
std::optional<int64_t> parse_whole(const std::string& word);

// Sets a field that is no message, from text as people write it: 3e-4, 1_000, 1.3B, True, llm.c, ~/x. A list
// of words is added to, and the text may have several with commas between. Throws an InputError that starts
// with the field's name if the text does not fit, or breaks its rule.
void set_from_text(google::protobuf::Message& section, const google::protobuf::FieldDescriptor* field,
                   const std::string& text);

}  // namespace kerf
