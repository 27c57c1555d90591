#include "core/input_limits.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>

#include "core/error.h"
#include "core/unicode.h"
#include "core/units.h"

namespace kerf {

std::string read_file_under(const fs::path& path, int64_t limit, std::string_view kind) {
  const File file(path, File::Mode::read);
  std::string bytes;
  std::array<char, 1 << 16> buffer{};
  for (int64_t size = file.size(); size < limit; size = std::ssize(bytes)) {
    const ssize_t count = ::read(file.descriptor(), buffer.data(), buffer.size());
    if (count == 0) return bytes;
    if (count > 0) bytes.append(buffer.data(), count);
    if (count < 0 && errno != EINTR)
      throw InputError("cannot read {}: {}", path.string(), std::generic_category().message(errno));
  }
  throw InputError("{} is too large for {}, which must be under {}; is it the right file?", path.string(),
                   kind, format_bytes(limit));
}

void check_json_nesting(std::string_view json) {
  int depth = 0;
  bool is_in_string = false;
  for (size_t at = 0; at < json.size(); ++at) {
    const char letter = json[at];
    if (letter == '"') {
      is_in_string = !is_in_string;
    } else if (is_in_string) {
      if (letter == '\\') ++at;
    } else if (letter == ']' || letter == '}') {
      depth = std::max(0, depth - 1);
    } else if ((letter == '[' || letter == '{') && ++depth > kMostNesting) {
      throw InputError("on line {}, it nests more than {} levels deep",
                       1 + std::ranges::count(json.substr(0, at), '\n'), kMostNesting);
    }
  }
}

std::string printable(std::string_view text, size_t most) {
  if (text.size() > most) {
    size_t head = most / 2;
    size_t tail = text.size() - most / 2;
    for (int i = 0; i < 3 && head > 0 && continues_character(text[head]); ++i) --head;
    for (int i = 0; i < 3 && tail < text.size() && continues_character(text[tail]); ++i) ++tail;
    return printable(text.substr(0, head), most) + " ... " + printable(text.substr(tail), most);
  }
  return with_hex_escapes(text, [](char32_t character) { return !is_control(character); });
}

std::string printable_lines(std::string_view text) {
  std::string shown;
  for (size_t end = 0; (end = text.find('\n')) != std::string_view::npos; text.remove_prefix(end + 1))
    shown += printable(text.substr(0, end), end) + '\n';
  return shown + printable(text, text.size());
}

}  // namespace kerf
