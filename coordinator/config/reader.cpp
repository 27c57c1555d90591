#include "coordinator/config/reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "coordinator/config/tree.h"
#include "coordinator/config/value.h"
#include "core/error.h"
#include "core/file_names.h"
#include "core/input_limits.h"
#include "proto/fields.h"

namespace kerf {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using NodeKind = ConfigNode::Kind;

constexpr int64_t kConfigFileLimit = int64_t{8} << 20;

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t best = std::min({row[j] + 1, row[j - 1] + 1, diagonal + (letter == b[j - 1] ? 0 : 1)});
      diagonal = std::exchange(row[j], best);
    }
  }
  return row.back();
}

// Reads YAML nodes into the schema's messages. A prefix is a section's key and a dot, or empty at the top.
class Reader {
 public:
  explicit Reader(ConfigOrigin origin) : origin_(std::move(origin)) {}

  ConfigNode::Pointer parse(const std::string& text) const { return parse_config_tree(text, origin_); }

  const FieldDescriptor* find_field(const Message& section, const std::string& prefix, const ConfigNode& key,
                                    std::string_view more_advice = "") const {
    const Descriptor* type = section.GetDescriptor();
    if (const FieldDescriptor* field = type->FindFieldByName(key.text)) return field;
    const std::string name = printable(key.text, 100);
    fail(key.line,
         fmt::format("unknown key {}{}; {}{}", prefix, name, advice_on_key(type, prefix, name), more_advice));
  }

  void read_section(Message& section, const std::string& prefix, const ConfigNode& node) const {
    if (node.kind == NodeKind::null) return;
    const auto refuse_form = [&](int line) {
      const std::string name = prefix.empty() ? "a config" : prefix.substr(0, prefix.size() - 1);
      fail(line, name + " must hold lines of the form `key: value`");
    };
    if (node.kind != NodeKind::map) refuse_form(node.line);
    std::set<const FieldDescriptor*> seen;
    for (const auto& [key, value] : node.entries) {
      if (key->kind != NodeKind::scalar) refuse_form(key->line);
      if (prefix.empty() && (key->text.starts_with("x-") || key->text.starts_with('.'))) continue;
      const FieldDescriptor* field = find_field(
          section, prefix, *key,
          prefix.empty() && value->has_anchor ? " (a key that only holds anchors starts with x-)" : "");
      if (!seen.insert(field).second) fail(key->line, prefix + field->name() + " is given twice");
      read_field(section, field, prefix, *value);
    }
  }

  void read_field(Message& section, const FieldDescriptor* field, const std::string& prefix,
                  const ConfigNode& node) const {
    const auto& access = *section.GetReflection();
    const std::string key = prefix + field->name();
    access.ClearField(&section, field);
    if (node.kind == NodeKind::null) return;
    if (field->is_repeated() && field->message_type() == nullptr && node.kind == NodeKind::list) {
      for (const auto& item : node.items) read_value(section, field, prefix, *item);
    } else if (field->is_repeated() && field->message_type() != nullptr) {
      if (node.kind != NodeKind::list) return read_entry(*access.AddMessage(&section, field), key, node);
      // An empty pattern must still replace the preset's.
      if (node.items.empty() && !is_named_by_a_value(field->message_type()))
        access.AddMessage(&section, field);
      for (const auto& item : node.items) read_entry(*access.AddMessage(&section, field), key, *item);
    } else if (field->message_type() != nullptr) {
      read_section(*access.MutableMessage(&section, field), key + ".", node);
    } else {
      read_value(section, field, prefix, node);
    }
  }

  [[noreturn]] void fail(int line, const std::string& fault) const { origin_.fail(line, fault); }

 private:
  void read_value(Message& section, const FieldDescriptor* field, const std::string& prefix,
                  const ConfigNode& node) const {
    if (node.kind != NodeKind::scalar) {
      const bool is_text = field->cpp_type() == FieldDescriptor::CPPTYPE_STRING;
      fail(node.line, fmt::format("{}{} must be a single value{}", prefix, field->name(),
                                  is_text ? "; a text with brackets or a colon needs quotes" : ""));
    }
    try {
      set_from_text(section, field, node.text);
    } catch (const InputError& fault) {
      fail(node.line, prefix + fault.what());
    }
  }

  // If a list's entries start with a string, they must have it, and one value stands for it.
  static bool is_named_by_a_value(const Descriptor* entry) {
    return entry->field(0)->cpp_type() == FieldDescriptor::CPPTYPE_STRING;
  }

  void read_entry(Message& entry, const std::string& key, const ConfigNode& node) const {
    if (!is_named_by_a_value(entry.GetDescriptor())) return read_section(entry, key + ".", node);
    const FieldDescriptor* first = entry.GetDescriptor()->field(0);
    if (node.kind == NodeKind::map) {
      read_section(entry, key + ".", node);
    } else {
      read_field(entry, first, key + ".", node);
    }
    if (!entry.GetReflection()->HasField(entry, first)) {
      fail(node.line, fmt::format("an entry of {} has no {}", key, first->name()));
    }
  }

  ConfigOrigin origin_;
};

// A command-line argument of the form section.key=value, where a section may lie within another.
class Override {
 public:
  Override(proto::Config& config, const std::string& text) : section_(&config) {
    const size_t equals = text.find('=');
    const auto refuse_form = [&] {
      reader_.fail(0, printable(text) + " is not of the form section.key=value");
    };
    if (equals == std::string::npos) refuse_form();
    value_ = text.substr(equals + 1);
    for (;;) {
      const size_t end = std::min(text.find('.', prefix_.size()), equals);
      field_ =
          reader_.find_field(*section_, prefix_, scalar(text.substr(prefix_.size(), end - prefix_.size())));
      const bool is_section = field_->message_type() != nullptr && !field_->is_repeated();
      if (end == equals && (!is_section || (!prefix_.empty() && is_unset()))) return;
      if (end == equals || !is_section) refuse_form();
      section_ = section_->GetReflection()->MutableMessage(section_, field_);
      prefix_ = text.substr(0, end + 1);
    }
  }

  void clear_followers() const { proto::clear_followers(*section_, field_); }

  // Only a list is parsed as YAML, so that a path may hold any character.
  void apply() const {
    const bool is_yaml =
        is_unset() || (field_->is_repeated() && value_.starts_with('[') && value_.ends_with(']'));
    reader_.read_field(*section_, field_, prefix_, is_yaml ? *reader_.parse(value_) : scalar(value_));
  }

 private:
  static ConfigNode scalar(std::string text) { return {.kind = NodeKind::scalar, .text = std::move(text)}; }
  bool is_unset() const { return value_ == "~" || value_ == "null"; }

  Reader reader_{{"on the command line", false}};
  Message* section_;
  std::string prefix_;
  const FieldDescriptor* field_ = nullptr;
  std::string value_;
};

}  // namespace

proto::Config read_config(const fs::path& path, std::span<const std::string> overrides) {
  proto::Config config;
  const Reader reader({path.string()});
  reader.read_section(config, "", *reader.parse(read_file_under(path, kConfigFileLimit, "a config")));
  // model.bias=false beats the file's ffn_bias, but not one that is beside it on the command line.
  for (const std::string& text : overrides) Override(config, text).clear_followers();
  for (const std::string& text : overrides) Override(config, text).apply();
  return config;
}

proto::Config read_overrides(std::string_view command, std::span<const std::string> overrides,
                             const std::vector<std::string>& keys) {
  proto::Config config;
  for (const std::string& text : overrides) {
    Override(config, text).apply();
    const std::string key = text.substr(0, text.find('='));
    if (is_among_keys(key, keys)) continue;
    throw InputError("{} does not take {}; its keys are {}", command, key, fmt::join(keys, ", "));
  }
  return config;
}

bool is_among_keys(const std::string& key, const std::vector<std::string>& keys) {
  return std::ranges::count(keys, key) + std::ranges::count(keys, key.substr(0, key.find('.')) + ".*") > 0;
}

std::string advice_on_key(const Descriptor* section, const std::string& prefix, const std::string& typed) {
  const std::string name = lower_case(typed);
  if (section->FindFieldByName(name) != nullptr) return fmt::format("did you mean {}{}?", prefix, name);
  const Descriptor* config = proto::Config::descriptor();
  for (int i = 0; i < config->field_count(); ++i) {
    const std::string& home = config->field(i)->name();
    if (name == home) return fmt::format("{} is a section, and its line must not be indented", home);
    if (name.starts_with(home + "."))
      return fmt::format("in a file, write {} indented under `{}:`", name.substr(home.size() + 1), home);
  }
  for (int i = 0; i < config->field_count(); ++i) {
    if (config->field(i)->message_type()->FindFieldByName(name) == nullptr) continue;
    return fmt::format("did you mean {}.{}?", config->field(i)->name(), name);
  }
  std::vector<std::string> names(section->field_count());
  for (size_t i = 0; i < names.size(); ++i) names[i] = section->field(static_cast<int>(i))->name();
  const auto distance = [&](const std::string& known) { return edit_distance(name, known); };
  const std::string nearest = std::ranges::min(names, {}, distance);
  if (distance(nearest) <= (name.size() + 1) / 3) return fmt::format("did you mean {}{}?", prefix, nearest);
  return fmt::format("the keys here are {}", fmt::join(names, ", "));
}

}  // namespace kerf
