#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "coordinator/config/text.h"

namespace kerf {

// YAML with its aliases and merge keys resolved. An alias shares its anchor's node.
struct ConfigNode {
  enum class Kind : uint8_t { null, scalar, list, map };
  using Pointer = std::shared_ptr<const ConfigNode>;
  struct Entry {
    Pointer key;
    Pointer value;
  };

  Kind kind = Kind::null;
  int line = 0;
  std::string text;            // of a scalar
  std::vector<Pointer> items;  // of a list
  std::vector<Entry> entries;  // of a map, in which a key may stand twice
  bool has_anchor = false;     // itself, or anywhere within
};

// The one document that the bytes hold. It is refused if it nests too deep, or if its aliases make it too
// large, so that walking the result is quick.
ConfigNode::Pointer parse_config_tree(const std::string& bytes, const ConfigOrigin& origin);

}  // namespace kerf
