#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/file.h"
#include "proto/config.pb.h"

namespace kerf {

// Reads a YAML config against the schema, then applies overrides of the form section.key=value. Only what the
// user wrote is set. Any fault is an InputError that names the key, and the line or the override. A Hugging
// Face model, or its config.json, stands for a config that starts from it.
proto::Config read_config(const fs::path& path, std::span<const std::string> overrides);
// The overrides alone, for a command that has no config file and takes only some keys. `section.*` stands for
// all of a section's.
proto::Config read_overrides(std::string_view command, std::span<const std::string> overrides,
                             const std::vector<std::string>& keys);
bool is_among_keys(const std::string& key, const std::vector<std::string>& keys);

// What to write in place of an unknown key: the same key in its own section, a near one, or the choices. A
// prefix is the section's key and a dot, or empty at the top.
std::string advice_on_key(const google::protobuf::Descriptor* section, const std::string& prefix,
                          const std::string& typed);

// The key that a flag such as --learning-rate stands for, if any.
std::optional<std::string> advice_on_flag(const std::string& flag);

}  // namespace kerf
