#include "data/text/utf8.h"

#include <utf8proc.h>

namespace kerf {

size_t find_invalid_utf8(std::string_view text) {
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  for (size_t at = 0; at < text.size();) {
    utf8proc_int32_t character = bytes[at];
    const utf8proc_ssize_t length =
        character < 0x80 ? 1 : utf8proc_iterate(bytes + at, std::ssize(text.substr(at)), &character);
    if (length <= 0) return at;
    at += length;
  }
  return std::string_view::npos;
}

}  // namespace kerf
