#include "data/examples/chat_template.h"

#include "core/file_names.h"
#include "core/hub_cache.h"
#include "core/input_limits.h"
#include "core/unicode.h"
#include "data/text/text_stream.h"
#include "data/tokenizer/json/json_document.h"
#include "data/tokenizer/json/settings.h"

namespace kerf {
namespace {

std::string read_template_file(const fs::path& path) try {
  constexpr size_t kMostBytes = 1 << 20;
  TextStream stream(path);
  std::string text;
  for (std::string_view block = stream.next(); !block.empty(); block = stream.next()) {
    text += block;
    if (text.size() > kMostBytes) throw StreamFault("it is longer than 1 MiB, the limit");
  }
  if (find_invalid_utf8(text) != std::string::npos) throw StreamFault("it is not UTF-8 text");
  return text;
} catch (const StreamFault& fault) {
  throw InputError("the chat template {}: {}", path.string(), fault.what());
}

// Its chat_template is one, or a list of named ones.
std::optional<proto::ChatTemplate> template_in_settings(const fs::path& path) {
  const nlohmann::json all = read_settings_file(path).value("chat_template", nlohmann::json());
  proto::ChatTemplate chat;
  for (const nlohmann::json& each : all) {  // a string iterates as a list of itself
    const std::string name = each.is_object() ? content_of(each.value("name", nlohmann::json())) : "default";
    const std::string source = content_of(each.is_object() ? each.value("template", nlohmann::json()) : each);
    if (name == "default") chat.set_source(source);
    if (name == "tool_use") chat.set_source_with_tools(source);
  }
  return chat.source().empty() ? std::nullopt : std::optional(chat);
}

}  // namespace

std::optional<proto::ChatTemplate> find_chat_template(const fs::path& folder) {
  if (!fs::exists(folder / "chat_template.jinja")) {
    const std::optional<proto::ChatTemplate> own = template_in_settings(folder / "tokenizer_config.json");
    return own ? own : template_in_settings(folder / "chat_template.json");
  }
  proto::ChatTemplate chat;
  chat.set_source(read_template_file(folder / "chat_template.jinja"));
  for (const char* name :
       {"additional_chat_templates/tool_use.jinja", "additional_chat_templates.tool_use.jinja"}) {
    if (fs::exists(folder / name)) chat.set_source_with_tools(read_template_file(folder / name));
  }
  return chat;
}

proto::ChatTemplate named_chat_template(const fs::path& name) {
  const fs::path path = locate(name);
  if (std::error_code unseen; !fs::exists(path, unseen)) {
    throw InputError(
        "data.chat_template={} does not exist; give a Jinja file, or the folder of a model that has a "
        "template{}",
        printable(path.string(), 200), advice_on_hub_name(name));
  }
  if (fs::is_directory(path) || has_extension(path, ".json")) {
    const auto found = fs::is_directory(path) ? find_chat_template(path) : template_in_settings(path);
    if (!found) throw InputError("data.chat_template={} has no chat template", path.string());
    return *found;
  }
  proto::ChatTemplate chat;
  chat.set_source(read_template_file(path));
  return chat;
}

void add_tokens_of(const fs::path& folder, proto::ChatTemplate& chat) {
  const TokenizerSettings settings(folder, false);
  for (const std::string& key : settings.token_keys()) {
    const std::string text = content_of(settings.config().value(key, nlohmann::json()));
    if (text.empty()) continue;
    proto::ChatTemplate::Variable& variable = *chat.add_variables();
    variable.set_name(key);
    variable.set_text(text);
  }
  nlohmann::json file = read_settings_file(folder / "tokenizer.json");
  settings.apply_to(file);
  for (const nlohmann::json& token : file.value("added_tokens", nlohmann::json())) {
    const nlohmann::json* special = member_of(token, "special");
    const std::string text = content_of(token);
    if (special != nullptr && *special == true) {
      chat.add_special_tokens(text);
    } else if (chat.source().find(text) != std::string::npos) {
      chat.add_other_tokens(text);
    }
  }
}

}  // namespace kerf
