#include "coordinator/config/text.h"

#include <iconv.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string_view>

#include "core/error.h"
#include "core/input_limits.h"
#include "data/text/utf8.h"

namespace kerf {
namespace {

int line_after(std::string_view text) {
  return 1 + static_cast<int>(std::ranges::count(text, '\n'));
}

// YAML's own rule: a text starts with a byte-order mark or with ASCII. Null for UTF-8.
const char* wide_encoding(std::string_view bytes) {
  const auto is_zero = [&](size_t at) { return at < bytes.size() && bytes[at] == '\0'; };
  if (is_zero(0) && is_zero(1)) return "UTF-32BE";
  if (is_zero(2) && is_zero(3)) return "UTF-32LE";
  if (is_zero(0) || bytes.starts_with("\xfe\xff")) return "UTF-16BE";
  if (is_zero(1) || bytes.starts_with("\xff\xfe")) return "UTF-16LE";
  return nullptr;
}

std::string as_utf8(const std::string& bytes, const ConfigOrigin& origin) {
  const char* encoding = wide_encoding(bytes);
  if (encoding == nullptr) return bytes;
  iconv_t opened = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(opened) == -1)
    origin.fail(0, fmt::format("this system cannot convert {}; save it as UTF-8", encoding));
  const std::unique_ptr<void, int (*)(iconv_t)> converter(opened, iconv_close);
  std::string text(2 * bytes.size(), '\0');
  char* from = const_cast<char*>(bytes.data());
  char* to = text.data();
  size_t unread = bytes.size();
  size_t room = text.size();
  iconv(converter.get(), &from, &unread, &to, &room);
  text.resize(text.size() - room);
  if (unread > 0)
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

// JSON escapes a character beyond U+FFFF as two halves, which the YAML parser refuses.
std::string with_halves_joined(const std::string& json) {
  constexpr size_t kPairLength = std::string_view(R"(\ud83d\ude00)").size();
  std::string joined;
  for (size_t at = 0; at < json.size();) {
    const bool is_escape = json[at] == '\\';
    const bool is_pair =
        is_escape && json[at + 1] == 'u' && (std::stoi(json.substr(at + 2, 4), nullptr, 16) >> 10) == 0x36;
    const std::string piece = json.substr(at, is_pair ? kPairLength : (is_escape ? 2 : 1));
    joined += is_pair ? nlohmann::json::parse('"' + piece + '"').get<std::string>() : piece;
    at += piece.size();
  }
  return joined;
}

}  // namespace

void ConfigOrigin::fail(int line, const std::string& fault) const {
  constexpr size_t kMostFaultBytes = 1200;  // a section's keys fit
  throw InputError("{}{}: {}", name, has_lines && line > 0 ? fmt::format(":{}", line) : "",
                   printable(fault, kMostFaultBytes));
}

std::string config_text(const std::string& bytes, const ConfigOrigin& origin) {
  std::string text = with_plain_line_ends(as_utf8(bytes, origin));
  if (constexpr std::string_view kMark = "\ufeff"; text.starts_with(kMark)) text.erase(0, kMark.size());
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
  return has_escapes && nlohmann::json::accept(text) ? with_halves_joined(text) : text;
}

}  // namespace kerf
