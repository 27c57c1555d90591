#pragma once

#include <optional>
#include <string>

#include "data/data_file.h"

// PREFIX.kerf.json, which says how `kerf prepare` made the pair beside it.
namespace kerf {

inline constexpr std::string_view kPreparedSuffix = ".kerf.json";

// None if there is no such file. A damaged one is an InputError.
std::optional<proto::Prepared> read_record(const fs::path& path);
// None if kerf did not make that token file.
inline std::optional<proto::Prepared> read_prepared(const std::string& prefix) {
  return read_record(prefix + std::string(kPreparedSuffix));
}

// A Megatron pair by its .bin, with its record if it has one.
DataFile megatron_file(const fs::path& bin);

// As a record has it.
std::string time_of_modification(const fs::path& path);

}  // namespace kerf
