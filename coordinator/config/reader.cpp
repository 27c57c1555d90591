#include "coordinator/config/reader.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <utility>

#include "coordinator/config/foreign_names.h"
#include "coordinator/config/tree.h"
#include "coordinator/config/value.h"
#include "core/error.h"
#include "core/file_names.h"
#include "core/hub_cache.h"
#include "core/input_limits.h"
#include "core/spelling.h"
#include "model/huggingface/config.h"
#include "proto/fields.h"

namespace kerf {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using NodeKind = ConfigNode::Kind;

constexpr int64_t kConfigFileLimit = int64_t{8} << 20;

std::string key_of(const std::string& prefix, const FieldDescriptor* field) {
  return fmt::format("{}{}", prefix, field->name());
}

// The key that is set, among those that stand in this one's place.
const FieldDescriptor* rival_of(const Message& section, const FieldDescriptor* field) {
  const auto* group = field->containing_oneof();
  const FieldDescriptor* set =
      group == nullptr ? nullptr : section.GetReflection()->GetOneofFieldDescriptor(section, group);
  return set == field ? nullptr : set;
}

// The top section's key of that very name, or another tool's. Some of those go by their section too.
std::optional<std::string> advice_on_name(const std::string& key) {
  const std::string name = key.substr(key.rfind('.') + 1);
  if (const auto advice = advice_on_foreign_name(key); advice && key != name) return advice;
  const Descriptor* config = proto::Config::descriptor();
  for (int i = 0; i < config->field_count(); ++i) {
    if (config->field(i)->message_type()->FindFieldByName(name) != nullptr)
      return fmt::format("did you mean {}.{}?", config->field(i)->name(), name);
  }
  return advice_on_foreign_name(name);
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
      if (!seen.insert(field).second) fail(key->line, key_of(prefix, field) + " is given twice");
      read_field(section, field, prefix, *value);
    }
  }

  void read_field(Message& section, const FieldDescriptor* field, const std::string& prefix,
                  const ConfigNode& node) const {
    const auto& access = *section.GetReflection();
    const std::string key = key_of(prefix, field);
    access.ClearField(&section, field);
    if (node.kind == NodeKind::null) return;
    if (const FieldDescriptor* rival = rival_of(section, field))
      fail(node.line, fmt::format("{} and {} say the same thing in two ways; leave one out",
                                  key_of(prefix, rival), key));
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
      const std::string name = text.substr(prefix_.size(), end - prefix_.size());
      // In another tool's section, the key tells more than the section's name.
      const std::string key = text.substr(0, equals);
      if (const auto advice = advice_on_name(key);
          advice && end < equals && section_->GetDescriptor()->FindFieldByName(name) == nullptr)
        reader_.fail(0, fmt::format("unknown key {}; {}", printable(key, 100), *advice));
      field_ = reader_.find_field(*section_, prefix_, scalar(name));
      const bool is_section = field_->message_type() != nullptr && !field_->is_repeated();
      if (end == equals && (!is_section || (!prefix_.empty() && is_unset()))) return;
      if (end == equals || !is_section) refuse_form();
      section_ = section_->GetReflection()->MutableMessage(section_, field_);
      prefix_ = text.substr(0, end + 1);
    }
  }

  void clear_followers_and_rivals() const {
    proto::clear_followers(*section_, field_);
    if (const FieldDescriptor* rival = rival_of(*section_, field_); rival != nullptr && !is_unset())
      section_->GetReflection()->ClearField(section_, rival);
  }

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

void name_run_after(const fs::path& model, proto::Config& config) {
  config.mutable_run()->set_dir(
      ("runs" / (fs::absolute(model) / "").lexically_normal().parent_path().filename()).string());
}

// A model's config.json gives its shape, as transformers' from_config does, and the tokenizer beside it.
void read_shape(const fs::path& path, const std::string& text, proto::Config& config) try {
  *config.mutable_model() = huggingface::parse_config(text).model;
  const fs::path folder = path.has_parent_path() ? path.parent_path() : ".";
  if (path.filename() != "config.json") return;
  name_run_after(folder, config);
  if (fs::exists(folder / "tokenizer.json") || fs::exists(folder / "tokenizer.model"))
    config.mutable_data()->set_tokenizer(folder.string());
} catch (const InputError& fault) {
  throw InputError("cannot use {}: {}", path.string(), fault.what());
}

void read_config_file(const fs::path& path, proto::Config& config) {
  if (has_extension(path, ".toml"))
    throw InputError(
        "{} is TOML, and a config is YAML; docs/coming-from.md has kerf's keys beside torchtitan's",
        path.string());
  if (std::error_code unseen; !fs::exists(path, unseen)) {
    if (path.string().find('=') != std::string::npos)
      throw InputError("{} is a setting; a config file or a model must come before it",
                       printable(path.string(), 100));
    if (const std::string advice = advice_on_hub_name(path); !advice.empty())
      throw InputError("the config {} does not exist{}", path.string(), advice);
  }
  const Reader reader({path.string()});
  const std::string text = read_file_under(path, kConfigFileLimit, "a config");
  const ConfigNode::Pointer tree = reader.parse(text);
  const auto is_models = [](const ConfigNode::Entry& entry) { return entry.key->text == "model_type"; };
  if (has_extension(path, ".json") && std::ranges::any_of(tree->entries, is_models))
    return read_shape(path, text, config);
  reader.read_section(config, "", *tree);
}

}  // namespace

proto::Config read_config(const fs::path& path, std::span<const std::string> overrides) {
  proto::Config config;
  if (const fs::path model = locate(path); fs::is_directory(model) && fs::exists(model / "config.json")) {
    config.mutable_model()->set_from(path.string());
    name_run_after(path, config);
  } else {
    read_config_file(path, config);
  }
  // model.bias=false beats the file's ffn_bias, but not one that is beside it on the command line.
  for (const std::string& text : overrides) Override(config, text).clear_followers_and_rivals();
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
    const std::string home(config->field(i)->name());
    if (name == home) return fmt::format("{} is a section, and its line must not be indented", home);
    if (name.starts_with(home + "."))
      return fmt::format("in a file, write {} indented under `{}:`", name.substr(home.size() + 1), home);
  }
  if (const auto advice = advice_on_name(prefix + name)) return *advice;
  std::vector<std::string> names(section->field_count());
  for (size_t i = 0; i < names.size(); ++i) names[i] = section->field(static_cast<int>(i))->name();
  if (const auto nearest = nearest_word(name, names))
    return fmt::format("did you mean {}{}?", prefix, *nearest);
  constexpr size_t kMostListed = 8;
  if (names.size() <= kMostListed) return fmt::format("the keys here are {}", fmt::join(names, ", "));
  return fmt::format("`kerf config {}` lists the keys", prefix.substr(0, prefix.size() - 1));
}

std::optional<std::string> advice_on_flag(const std::string& flag) {
  std::string name = lower_case(flag.substr(0, flag.find('=')));
  name.erase(0, name.find_first_not_of('-'));
  std::ranges::replace(name, '-', '_');
  return advice_on_name(name);
}

}  // namespace kerf
