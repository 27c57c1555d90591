#pragma once

#include <optional>
#include <span>
#include <string>

// What Megatron-LM, torchtitan and transformers call kerf's keys. docs/coming-from.md has them side by side.
namespace kerf {

struct ForeignNames {
  std::string_view theirs;  // with spaces between
  std::string_view ours;    // a key or a section, or none if there is nothing to set
  std::string_view remark;
};

std::span<const ForeignNames> foreign_names();

// For a name in any case, with - for _, and as a flag too.
std::optional<std::string> advice_on_foreign_name(std::string name);

}  // namespace kerf
