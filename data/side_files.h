#pragma once

#include "core/file.h"

// What is published beside data, known by its name. Names are in lower case, without an archive's extension.
namespace kerf {

bool is_script_name(const fs::path& name);
// Settings, checksums, pictures, and the masks and indices that go with token files.
bool is_metadata_name(const fs::path& name);
// A card, a licence or the like. Records may have such a name too, as in citation_intent.
bool is_card_name(const fs::path& name);

// These take a path within a data folder.
bool is_fixture_path(const fs::path& path);
enum class NamedSplit : uint8_t { none, training, held_out };
NamedSplit split_in_name(const fs::path& path);

}  // namespace kerf
