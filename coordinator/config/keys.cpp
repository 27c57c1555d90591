#include "coordinator/config/keys.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>

#include "coordinator/config/reader.h"
#include "proto/comments.h"
#include "proto/config.pb.h"
#include "proto/fields.h"

namespace kerf {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;

std::vector<std::string> words_taken_by(const FieldDescriptor* field, const proto::Rule& rule) {
  std::vector<std::string> words;
  if (field->cpp_type() == FieldDescriptor::CPPTYPE_BOOL) words = {"true", "false"};
  for (int i = 0; field->enum_type() != nullptr && i < field->enum_type()->value_count(); ++i)
    words.push_back(proto::word_for(field->enum_type()->value(i)));
  if (rule.automatic()) words.emplace_back("auto");
  return words;
}

std::string describe_number(std::string_view kind, const proto::Rule& rule) {
  if (rule.has_min() && rule.has_max())
    return fmt::format("{} from {:.10g} to {:.10g}", kind, rule.min(), rule.max());
  std::string text(kind);
  const auto add = [&](std::string_view relation, double limit) {
    text += fmt::format("{} {} {:.10g}", text == kind ? "" : " and", relation, limit);
  };
  if (rule.has_min()) add("≥", rule.min());
  if (rule.has_above()) add(">", rule.above());
  if (rule.has_max()) add("≤", rule.max());
  if (rule.has_below()) add("<", rule.below());
  return text;
}

std::string describe_values(const FieldDescriptor* field, const proto::Rule& rule) {
  std::vector<std::string> choices;
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_BOOL:
    case FieldDescriptor::CPPTYPE_ENUM: break;
    case FieldDescriptor::CPPTYPE_STRING: choices.emplace_back("text"); break;
    case FieldDescriptor::CPPTYPE_DOUBLE: choices.push_back(describe_number("number", rule)); break;
    default: choices.push_back(describe_number("whole number", rule));
  }
  for (const std::string& word : words_taken_by(field, rule)) choices.push_back(fmt::format("`{}`", word));
  return fmt::format("{}{}", field->is_repeated() ? "list of: " : "", fmt::join(choices, ", "));
}

std::string describe_default(const FieldDescriptor* field, const proto::Rule& rule) {
  if (!field->has_default_value()) return rule.automatic() ? "`auto`" : "";
  const auto* unset =
      google::protobuf::MessageFactory::generated_factory()->GetPrototype(field->containing_type());
  const std::string value = proto::text_of(*unset, field);
  return rule.has_follows() ? fmt::format("as `{}`, else `{}`", rule.follows(), value)
                            : fmt::format("`{}`", value);
}

// A comment may end with a sentence that gives a default which is no constant.
void take_stated_default(ConfigKey& key) {
  constexpr std::string_view kMark = "Default: ";
  const size_t start = key.meaning.rfind(kMark);
  if (start == std::string::npos) return;
  key.default_value = key.meaning.substr(start + kMark.size());
  if (key.default_value.ends_with('.')) key.default_value.pop_back();
  key.meaning.resize(start == 0 ? 0 : start - 1);
}

class KeyCollector {
 public:
  std::vector<ConfigKey> collect() && {
    add_keys(proto::Config::descriptor(), {});
    return std::move(keys_);
  }

 private:
  // `shared` has the prefix of their names, and the marks that they all get.
  void add_keys(const Descriptor* section, const ConfigKey& shared) {
    for (int i = 0; i < section->field_count(); ++i) {
      const FieldDescriptor* field = section->field(i);
      ConfigKey key = shared;
      key.name += field->name();
      key.meaning = proto::comment_on(field);
      if (field->message_type() != nullptr) {
        add_with_inner_keys(field, std::move(key));
        continue;
      }
      const proto::Rule& rule = field->options().GetExtension(proto::rule);
      key.words = words_taken_by(field, rule);
      key.values = describe_values(field, rule);
      key.default_value = describe_default(field, rule);
      take_stated_default(keys_.emplace_back(std::move(key)));
    }
  }

  void add_with_inner_keys(const FieldDescriptor* field, ConfigKey key) {
    const auto [first, is_new] = first_of_type_.try_emplace(field->message_type(), key.name);
    const ConfigKey shared{
        .name = key.name + ".", .is_in_list = key.is_in_list || field->is_repeated(), .is_repeat = !is_new};
    key.is_section = !field->is_repeated();
    key.values = fmt::format("{}{}", key.is_section ? "section" : "list of entries",
                             is_new ? " with the keys below" : fmt::format(" like `{}`", first->second));
    if (key.meaning.empty()) key.meaning = proto::comment_on(field->message_type());
    take_stated_default(keys_.emplace_back(std::move(key)));
    add_keys(field->message_type(), shared);
  }

  std::vector<ConfigKey> keys_;
  std::map<const Descriptor*, std::string> first_of_type_;
};

}  // namespace

std::vector<ConfigKey> config_keys() {
  return KeyCollector().collect();
}

std::vector<std::string> possible_overrides(const std::vector<std::string>& only) {
  std::vector<std::string> overrides;
  for (const ConfigKey& key : config_keys()) {
    if (key.is_section || key.is_in_list || (!only.empty() && !is_among_keys(key.name, only))) continue;
    overrides.push_back(key.name + "=");
    for (const std::string& word : key.words) overrides.push_back(key.name + "=" + word);
  }
  return overrides;
}

}  // namespace kerf
