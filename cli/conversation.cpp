#include "cli/conversation.h"

#include <unistd.h>

#include <iostream>

#include "core/hub_cache.h"
#include "data/examples/chat_template.h"

namespace kerf {
namespace {

proto::ChatTemplate chat_template_for(const fs::path& model, const proto::DataConfig& data) {
  fs::path folder = data.has_tokenizer() ? locate(data.tokenizer()) : model;
  if (!fs::is_directory(folder)) folder = folder.parent_path();
  std::optional<proto::ChatTemplate> chat =
      data.has_chat_template() ? named_chat_template(data.chat_template()) : find_chat_template(folder);
  if (!chat) chat = find_chat_template(model);
  if (!chat)
    throw InputError("{} has no chat template; give one with data.chat_template, or leave --chat out",
                     model.string());
  add_tokens_of(folder, *chat);
  return *chat;
}

}  // namespace

Conversation::Conversation(const fs::path& model, const proto::DataConfig& data, const Tokenizer& tokenizer,
                           const std::optional<std::string>& system)
    : tokenizer_(tokenizer), renderer_(chat_template_for(model, data)) {
  if (!system) return;
  tokenizer.encode(*system);  // which refuses what is not UTF-8
  add("system", *system);
}

std::vector<int32_t> Conversation::end_ids() const {
  std::vector<int32_t> ids;
  for (const std::string& token : renderer_.end_tokens()) {
    if (const std::optional<int32_t> id = tokenizer_.find(token)) ids.push_back(*id);
  }
  return ids;
}

std::vector<int32_t> Conversation::ask(const std::string& text) {
  tokenizer_.encode(text);
  add("user", text);
  std::vector<int32_t> ids = tokenizer_.encode(renderer_.render_prompt(messages_));
  if (ids.empty()) throw InputError("the chat template makes no text of the conversation");
  return ids;
}

std::optional<std::string> read_user_turn() {
  for (std::string line;;) {
    if (::isatty(STDIN_FILENO) != 0) std::cerr << "> ";
    if (!std::getline(std::cin, line)) return std::nullopt;
    if (line.ends_with('\r')) line.pop_back();
    if (!line.empty()) return line;
  }
}

}  // namespace kerf
