#include "cli/completion.h"

#include <algorithm>

namespace kerf {
namespace {

using Candidates = std::vector<std::string>;

Candidates values_for(const Flag& flag, const std::string& prefix = "") {
  Candidates values = flag.suggest ? flag.suggest() : flag.choices;
  for (std::string& value : values) value.insert(0, prefix);
  return values;
}

// Null unless the word names a flag that takes a value.
const Flag* find_option(const Usage& usage, const std::string& word) {
  const auto flag = std::ranges::find(usage.flags, word, &Flag::name);
  const bool takes_value =
      word.starts_with('-') && flag != usage.flags.end() && !std::holds_alternative<bool*>(flag->value);
  return takes_value ? &*flag : nullptr;
}

Candidates candidates_for_flag(const Usage& usage, const std::string& typed) {
  if (const size_t equals = typed.find('='); equals != std::string::npos) {
    const Flag* option = find_option(usage, typed.substr(0, equals));
    return option != nullptr ? values_for(*option, option->name + "=") : Candidates();
  }
  Candidates names{"--help"};
  for (const Flag& flag : usage.flags) names.push_back(flag.name);
  return names;
}

Candidates candidates_after_command(const Usage& usage, std::span<const std::string> earlier,
                                    const std::string& typed) {
  int positionals = 0;
  const Flag* awaiting_value = nullptr;
  for (const std::string& word : earlier) {
    if (awaiting_value == nullptr && !word.starts_with('-')) ++positionals;
    awaiting_value = awaiting_value == nullptr ? find_option(usage, word) : nullptr;
  }
  if (awaiting_value != nullptr) return values_for(*awaiting_value);
  if (typed.starts_with('-')) return candidates_for_flag(usage, typed);
  for (const Flag& flag : usage.flags) {
    if (flag.name.starts_with('-')) continue;
    const bool takes_the_rest = std::holds_alternative<std::vector<std::string>*>(flag.value);
    if (takes_the_rest || positionals == 0) return values_for(flag);
    --positionals;
  }
  return {};
}

Candidates candidates_for(std::span<const Usage> commands, std::span<const std::string> words) {
  if (words.size() == 1) {
    if (words.back().starts_with('-')) return {"--help", "--version"};
    Candidates names;
    for (const Usage& usage : commands) names.push_back(usage.name);
    return names;
  }
  const auto usage = std::ranges::find(commands, words.front(), &Usage::name);
  if (usage == commands.end()) return {};
  return candidates_after_command(*usage, words.subspan(1, words.size() - 2), words.back());
}

}  // namespace

std::set<std::string> complete(std::span<const Usage> commands, std::span<const std::string> words) {
  if (words.empty()) return {};
  const std::string& typed = words.back();
  std::set<std::string> completions;
  for (const std::string& candidate : candidates_for(commands, words)) {
    if (!candidate.starts_with(typed) || (candidate == typed && typed.ends_with('='))) continue;
    // A part at a time, as with folders.
    const size_t stop = candidate.find_first_of(".=", typed.size());
    completions.insert(stop == std::string::npos ? candidate : candidate.substr(0, stop + 1));
  }
  return completions;
}

}  // namespace kerf
