#include "data/text/json_shape.h"

#include "data/text/json_line.h"
#include "data/text/records.h"

namespace kerf {
namespace {

// Appends blocks until `find` finds a place from `from` on, and returns that place.
template <class Find>
size_t read_until(TextStream& stream, std::string& text, size_t from, const Find& find) {
  for (;;) {
    if (const size_t at = find(from); at != std::string::npos) return at;
    from = text.size();
    const std::string_view block = text.size() > kLongestStretch ? std::string_view() : stream.next();
    if (block.empty()) return std::string::npos;
    text += block;
  }
}

bool first_item_has_field(const fs::path& path, const std::string& field) {
  TextStream stream(path);
  try {
    const std::optional<Record> first = json_array_records(stream, field)->next();
    return first && first->has_field;
  } catch (const StreamFault&) {
    return false;
  }
}

bool has_string_under(std::string_view text, const std::string& field) {
  const std::string key = '"' + field + '"';
  const auto next = [&](size_t from) {
    return std::min(text.find_first_not_of(" \t\r\n", from), text.size());
  };
  for (size_t at = text.find(key); at != std::string::npos; at = text.find(key, at + 1)) {
    const size_t colon = next(at + key.size());
    if (text.substr(colon, 1) == ":" && text.substr(next(colon + 1), 1) == "\"") return true;
  }
  return false;
}

}  // namespace

JsonShape find_json_shape(const fs::path& path, const std::string& field) {
  using enum JsonShape::Layout;
  TextStream stream(path);
  std::string text;
  const auto content = [&](size_t from) { return text.find_first_not_of(" \t\r\n", from); };
  const size_t begin = read_until(stream, text, 0, content);
  if (begin == std::string::npos) return {blank, false, stream.is_compressed()};
  if (text[begin] == '[') {
    // Prose that starts with a bracket is spared the search for an item's end.
    const size_t item = read_until(stream, text, begin + 1, content);
    const bool has_object = item != std::string::npos && text[item] == '{';
    return {array, has_object && first_item_has_field(path, field), stream.is_compressed(), has_object};
  }
  if (text[begin] != '{') return {other, false, stream.is_compressed()};
  const size_t end = read_until(stream, text, begin, [&](size_t from) { return text.find('\n', from); });
  const JsonLine line = read_json_line(std::string_view(text).substr(begin, end - begin), field);
  const bool has_more =
      end != std::string::npos && read_until(stream, text, end, content) != std::string::npos;
  const bool holds_lines = line.is_object && (line.has_field || has_more || stream.is_compressed());
  if (holds_lines) return {lines, line.has_field, stream.is_compressed(), true};
  const bool mentions_field = has_string_under(text, field);
  const bool has_field = mentions_field && first_item_has_field(path, field);
  return {one_object, has_field, stream.is_compressed(), true, mentions_field && !has_field};
}

}  // namespace kerf
