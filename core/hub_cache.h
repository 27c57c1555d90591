#pragma once

#include <optional>
#include <string>

#include "core/file.h"

// The Hugging Face cache, which `hf download` and transformers fill. kerf only reads it.
namespace kerf {

// As in gpt2, Qwen/Qwen3-0.6B or Qwen/Qwen3-0.6B@REVISION.
struct HubName {
  std::string repository;
  std::string revision = "main";

  static std::optional<HubName> parse(const std::string& name);
};

// The name itself, unless nothing is there and the cache has a snapshot of that name.
fs::path locate(const fs::path& name);

// These end a message with the command that downloads it, and are empty if that cannot be what is lacking:
// for a name that was not found, and for a located folder that lacks a file.
std::string advice_on_hub_name(const fs::path& name);
std::string advice_on_snapshot(const fs::path& folder);

}  // namespace kerf
