#include "cli/suggestions.h"

#include <fmt/ranges.h>

#include <map>

#include "coordinator/config/reader.h"
#include "core/file_names.h"
#include "core/input_limits.h"
#include "core/spelling.h"

namespace kerf {
namespace {

std::string advice_on_command(std::span<const Usage> commands, const std::string& typed) {
  static const std::map<std::string, std::string> kOtherWords{
      {"pretrain", "train"}, {"finetune", "train"},       {"fine-tune", "train"},
      {"sft", "train"},      {"resume", "train"},         {"run", "train"},
      {"evaluate", "eval"},  {"tokenize", "prepare"},     {"preprocess", "prepare"},
      {"convert", "export"}, {"chat", "generate --chat"}, {"plot", "report"},
      {"help", "--help"},    {"version", "--version"}};
  std::vector<std::string> names(commands.size());
  std::ranges::transform(commands, names.begin(), &Usage::name);
  std::optional<std::string> meant = nearest_word(lower_case(typed), names);
  if (const auto other = kOtherWords.find(lower_case(typed)); other != kOtherWords.end())
    meant = other->second;
  if (has_extension(typed, ".yaml") || has_extension(typed, ".yml")) meant = "train " + shell_word(typed);
  return meant ? fmt::format("did you mean kerf {}?", *meant)
               : fmt::format("the commands are {}", fmt::join(names, ", "));
}

}  // namespace

std::optional<std::string> suggest_correction(std::span<const Usage> commands,
                                              std::span<const std::string> words) {
  if (words.empty() || words.front().starts_with('-')) return std::nullopt;
  const auto usage = std::ranges::find(commands, words.front(), &Usage::name);
  if (usage == commands.end())
    return fmt::format("there is no command {}; {}", printable(words.front(), 100),
                       advice_on_command(commands, words.front()));
  std::vector<std::string> flags(usage->flags.size());
  std::ranges::transform(usage->flags, flags.begin(), &Flag::name);
  for (const std::string& word : words) {
    const std::string flag = word.substr(0, word.find('='));
    if (is_among(flag, {"-n", "-np", "--np", "--ranks", "--gpus", "--nodes", "--nnodes", "--nproc-per-node",
                        "--nproc_per_node"}) &&
        std::ranges::count(flags, flag) == 0 && is_among(usage->name, {"train", "eval", "plan"})) {
      return fmt::format("{} has no flag {}; {}", usage->name, flag,
                         usage->name == "plan"
                             ? "give --ranks, one for each GPU"
                             : "the launcher starts the ranks, as in mpirun -np 8 kerf " + usage->name);
    }
    if (!flag.starts_with("--") || flag == "--" || flag == "--help" || std::ranges::count(flags, flag) > 0)
      continue;
    const std::string fault = fmt::format("{} has no flag {}", usage->name, printable(flag, 100));
    const auto extended =
        std::ranges::find_if(flags, [&](const std::string& known) { return flag.starts_with(known); });
    if (const auto nearest = extended != flags.end() ? *extended : nearest_word(flag, flags))
      return fmt::format("{}; did you mean {}?", fault, *nearest);
    const std::optional<std::string> key =
        std::ranges::count(flags, "OVERRIDES") > 0 ? advice_on_flag(flag) : std::nullopt;
    return key ? fmt::format("{}, and takes settings as section.key=value, with no dashes; {}", fault, *key)
               : fmt::format("{}; see kerf {} --help", fault, usage->name);
  }
  return std::nullopt;
}

}  // namespace kerf
