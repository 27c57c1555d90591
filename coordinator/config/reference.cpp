#include "coordinator/config/reference.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <sstream>

#include "coordinator/config/reader.h"
#include "core/error.h"
#include "core/input_limits.h"
#include "proto/config.pb.h"

namespace kerf {
namespace {

bool is_top_section(const ConfigKey& key) {
  return key.name.find('.') == std::string::npos;
}

[[noreturn]] void refuse_unknown_key(const std::string& name) {
  const google::protobuf::Descriptor* section = proto::Config::descriptor();
  size_t start = 0;
  for (size_t dot = name.find('.'); dot != std::string::npos; dot = name.find('.', start)) {
    const auto* field = section->FindFieldByName(name.substr(start, dot - start));
    if (field == nullptr || field->message_type() == nullptr) break;
    section = field->message_type();
    start = dot + 1;
  }
  const std::string unknown = name.substr(start, name.find('.', start) - start);
  throw InputError("unknown key {}; {}", name, advice_on_key(section, name.substr(0, start), unknown));
}

// Indented lines of at most 80 bytes, without backticks.
std::string terminal_paragraph(std::string text) {
  constexpr size_t kWidth = 80;
  std::erase(text, '`');
  std::istringstream words(text);
  std::string lines;
  size_t column = kWidth;
  for (std::string word; words >> word; column += 1 + word.size()) {
    if (column + 1 + word.size() > kWidth) {
      lines += "\n   ";
      column = 3;
    }
    lines.append(" ").append(word);
  }
  return lines;
}

// The schema names a page as docs/data.md#validation.
std::string as_markdown(const std::string& text) {
  constexpr std::string_view kFolder = "docs/";
  std::istringstream words(text);
  std::vector<std::string> marked;
  for (std::string word; words >> word; marked.push_back(word)) {
    for (size_t bar = word.find('|'); bar != std::string::npos; bar = word.find('|', bar + 2))
      word.insert(bar, 1, '\\');
    if (!word.starts_with(kFolder)) continue;
    const size_t end = word.find_last_not_of(".,;:)") + 1;
    word = fmt::format("[{0}]({0}){1}", word.substr(kFolder.size(), end - kFolder.size()), word.substr(end));
  }
  return fmt::to_string(fmt::join(marked, " "));
}

}  // namespace

std::vector<ConfigKey> look_up_keys(const std::string& name) {
  const std::vector<ConfigKey> all = config_keys();
  const bool is_full_name = std::ranges::count(all, name, &ConfigKey::name) > 0;
  std::vector<ConfigKey> found;
  for (const ConfigKey& key : all) {
    const bool is_within =
        name.empty() || (is_full_name ? key.name.starts_with(name + ".")
                                      : ("." + key.name + ".").find("." + name + ".") != std::string::npos);
    if (key.name == name || (is_within && !key.is_repeat)) found.push_back(key);
  }
  if (found.empty()) refuse_unknown_key(printable(name, 100));
  return found;
}

std::string reference_as_text(const std::vector<ConfigKey>& keys) {
  std::vector<std::string> entries;
  for (const ConfigKey& key : keys) {
    std::string& entry = entries.emplace_back(key.name + terminal_paragraph(key.meaning));
    if (!is_top_section(key)) entry += terminal_paragraph("Takes: " + key.values);
    if (!key.default_value.empty()) entry += terminal_paragraph("Default: " + key.default_value);
  }
  return fmt::format("{}\n", fmt::join(entries, "\n\n"));
}

std::string reference_as_markdown(const std::vector<ConfigKey>& keys) {
  constexpr std::string_view kHeader = "| Key | Takes | Default | Meaning |\n| --- | --- | --- | --- |\n";
  std::string page =
      "# Config keys\n\n`kerf config --markdown` makes this page from the comments in "
      "[config.proto](../proto/config.proto), and `kerf config KEY`\nprints a part of it. "
      "[config.md](config.md) has the syntax.\n";
  size_t heading_size = 0;  // of what a row's name need not repeat
  for (const ConfigKey& key : keys) {
    if (is_top_section(key)) {
      page += fmt::format("\n## `{}`\n\n{}\n\n{}", key.name, as_markdown(key.meaning), kHeader);
      heading_size = key.name.size() + 1;
      continue;
    }
    if (heading_size == 0 && &key == &keys.front()) page.append("\n").append(kHeader);
    page += fmt::format("| `{}` | {} | {} | {} |\n", key.name.substr(heading_size), key.values,
                        as_markdown(key.default_value), as_markdown(key.meaning));
  }
  return page;
}

}  // namespace kerf
