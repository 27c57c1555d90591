#pragma once

#include <string_view>

namespace kerf {

// Where the first byte that is not part of a UTF-8 character is, or npos.
size_t find_invalid_utf8(std::string_view text);

}  // namespace kerf
