#pragma once

#include <optional>
#include <string>

#include "core/file.h"
#include "proto/plan.pb.h"

namespace kerf {

// As transformers finds it in a model's folder, if that has one.
std::optional<proto::ChatTemplate> find_chat_template(const fs::path& folder);
// What data.chat_template names: a Jinja file, or a folder that has a template.
proto::ChatTemplate named_chat_template(const fs::path& name);
// Gives a template the tokens of the tokenizer in that folder.
void add_tokens_of(const fs::path& folder, proto::ChatTemplate& chat);

}  // namespace kerf
