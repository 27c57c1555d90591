#include "core/unicode.h"

#include <iconv.h>
#include <utf8proc.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <cstring>

#include "core/error.h"

namespace kerf {
namespace {

constexpr char32_t kStrayByte = -1;

iconv_t open_iconv(const char* encoding) {
  iconv_t opened = ::iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(opened) == -1)
    throw InputError("this system's iconv cannot read {}; save the file as UTF-8", encoding);
  return opened;
}

bool starts_with_ascii_word(std::string_view text) {
  uint64_t word = 0;
  if (text.size() < sizeof(word)) return false;
  std::memcpy(&word, text.data(), sizeof(word));
  return (word & 0x8080808080808080) == 0;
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

DecodedCharacter decode_character(std::string_view text) {
  utf8proc_int32_t character = 0;
  const utf8proc_ssize_t bytes =
      utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &character);
  if (bytes < 1) return {kStrayByte, 1};
  return {static_cast<char32_t>(character), static_cast<int>(bytes)};
}

size_t find_invalid_utf8(std::string_view text) {
  for (size_t at = 0; at < text.size();) {
    if (starts_with_ascii_word(text.substr(at))) {
      at += sizeof(uint64_t);
    } else if (read_character(text, at) == kStrayByte) {
      return at - 1;
    }
  }
  return std::string_view::npos;
}

std::string with_hex_escapes(std::string_view bytes, bool (*is_shown)(char32_t)) {
  std::string shown;
  while (!bytes.empty()) {
    const auto [character, size] = decode_character(bytes);
    const bool stays = character != kStrayByte && is_shown(character);
    for (const char byte : bytes.substr(0, size))
      shown += stays ? std::string(1, byte) : fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
    bytes.remove_prefix(size);
  }
  return shown;
}

void append_character(char32_t character, std::string& text) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const utf8proc_ssize_t size = utf8proc_encode_char(static_cast<utf8proc_int32_t>(character), bytes.data());
  text.append(reinterpret_cast<const char*>(bytes.data()), size);
}

}  // namespace kerf
