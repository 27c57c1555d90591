#include "core/unicode.h"

#include <iconv.h>
#include <simdjson.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>

#include "core/error.h"

namespace kerf {
namespace {

iconv_t open_iconv(const char* encoding) {
  iconv_t opened = ::iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(opened) == -1)
    throw InputError("this system's iconv cannot read {}; save the file as UTF-8", encoding);
  return opened;
}

}  // namespace

const char* wide_encoding(std::string_view head) {
  const auto is_zero = [&](size_t at) { return at < head.size() && head[at] == '\0'; };
  if (is_zero(0) && is_zero(1)) return "UTF-32BE";
  if (head.starts_with("\xfe\xff")) return "UTF-16BE";
  if (is_zero(2) && is_zero(3)) return "UTF-32LE";
  if (is_zero(0)) return "UTF-16BE";
  return is_zero(1) || head.starts_with("\xff\xfe") ? "UTF-16LE" : nullptr;
}

Utf8Converter::Utf8Converter(const char* encoding) : iconv_(open_iconv(encoding), ::iconv_close) {}

bool Utf8Converter::convert(std::string_view& input, std::span<char>& room) {
  if (input.empty()) return true;
  char* in = const_cast<char*>(input.data());
  char* out = room.data();
  size_t in_left = input.size();
  size_t out_left = room.size();
  const bool has_stopped = ::iconv(iconv_.get(), &in, &in_left, &out, &out_left) == static_cast<size_t>(-1);
  input = {in, in_left};
  room = {out, out_left};
  return !has_stopped || errno != EILSEQ;
}

// simdjson says only whether there is a fault, and reads all it is given, so it gets a block at a time.
size_t find_invalid_utf8(std::string_view text) {
  constexpr size_t kBlockBytes = 4096;
  for (size_t at = 0, end = 0; at < text.size(); at = end) {
    end = std::min(at + kBlockBytes, text.size());
    for (int i = 0; i < 3 && end < text.size() && continues_character(text[end]); ++i) ++end;
    if (!simdjson::validate_utf8(&text[at], end - at))
      return utf8::find_invalid(text.begin() + at, text.end()) - text.begin();
  }
  return std::string_view::npos;
}

std::string with_hex_escapes(std::string_view bytes, bool (*is_shown)(char32_t)) {
  std::string shown;
  while (!bytes.empty()) {
    const std::string_view head = bytes.substr(0, 4);
    const bool is_character = utf8::find_invalid(head.begin(), head.end()) != head.begin();
    size_t size = 0;
    const bool stays = is_character && is_shown(read_character(head, size));
    size = std::max<size_t>(size, 1);
    for (const char byte : head.substr(0, size))
      shown += stays ? std::string(1, byte) : fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
    bytes.remove_prefix(size);
  }
  return shown;
}

}  // namespace kerf
