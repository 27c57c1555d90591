#include "coordinator/config/text.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <sstream>
#include <string_view>

#include "core/error.h"
#include "core/input_limits.h"
#include "core/unicode.h"

namespace kerf {
namespace {

int line_after(std::string_view text) {
  return 1 + static_cast<int>(std::ranges::count(text, '\n'));
}

std::string as_utf8(const std::string& bytes, const ConfigOrigin& origin) {
  const char* encoding = wide_encoding(bytes);
  if (encoding == nullptr) return bytes;
  std::string text(2 * bytes.size(), '\0');
  std::string_view unread = bytes;
  std::span<char> room(text);
  Utf8Converter(encoding).convert(unread, room);
  text.resize(text.size() - room.size());
  if (!unread.empty())
    origin.fail(line_after(text), fmt::format("this is not valid {}; save it as UTF-8", encoding));
  return text;
}

// YAML also lets a lone CR end a line, and the parser does not.
std::string with_plain_line_ends(std::string_view text) {
  std::string plain;
  for (size_t at = 0; at < text.size(); ++at) {
    if (!text.substr(at).starts_with("\r\n")) plain += text[at] == '\r' ? '\n' : text[at];
  }
  return plain.ends_with('\n') ? plain : plain + '\n';
}

// The YAML parser refuses JSON's escapes for a character beyond U+FFFF, so the JSON library rewrites each
// string. Rewriting the whole document would lose its line numbers, and keys that are given twice.
std::string with_strings_respelled(const std::string& json) {
  std::istringstream rest(json);
  std::string respelled;
  for (std::string between; std::getline(rest, between, '"');) {
    respelled += between;
    if (rest.eof()) break;
    nlohmann::json string;
    rest.unget() >> string;
    respelled += string.dump();
  }
  return respelled;
}

}  // namespace

void ConfigOrigin::fail(int line, const std::string& fault) const {
  constexpr size_t kMostFaultBytes = 1200;  // a section's keys fit
  throw InputError("{}{}: {}", name, has_lines && line > 0 ? fmt::format(":{}", line) : "",
                   printable(fault, kMostFaultBytes));
}

std::string config_text(const std::string& bytes, const ConfigOrigin& origin) {
  std::string text = with_plain_line_ends(as_utf8(bytes, origin));
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  const auto refuse = [&](size_t at, std::string_view fault) {
    origin.fail(line_after(std::string_view(text).substr(0, at)),
                fmt::format("the byte 0x{:02x} {}", static_cast<unsigned char>(text[at]), fault));
  };
  if (const size_t at = find_invalid_utf8(text); at != std::string::npos)
    refuse(at, "is not valid UTF-8; save it as UTF-8");
  const auto control = std::ranges::find_if(
      text, [](unsigned char byte) { return byte < ' ' && byte != '\n' && byte != '\t'; });
  if (control != text.end()) refuse(control - text.begin(), "is a control character, which YAML cannot hold");
  const bool has_escapes = text.find("\\u") != std::string::npos;
  return has_escapes && nlohmann::json::accept(text) ? with_strings_respelled(text) : text;
}

}  // namespace kerf
