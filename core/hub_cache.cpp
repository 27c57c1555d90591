#include "core/hub_cache.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>

#include "core/error.h"
#include "core/file_names.h"

namespace kerf {
namespace {

constexpr std::string_view kModelFolder = "models--";

// In huggingface_hub's order.
fs::path hub_cache() {
  for (const auto& [variable, within] : {std::pair{"HF_HUB_CACHE", ""},
                                         {"HUGGINGFACE_HUB_CACHE", ""},
                                         {"HF_HOME", "hub"},
                                         {"XDG_CACHE_HOME", "huggingface/hub"}}) {
    if (const char* value = std::getenv(variable); value != nullptr && *value != '\0')
      return with_home(value) / within;
  }
  return with_home("~/.cache/huggingface/hub");
}

bool is_hub_word(std::string_view word) {
  const auto fits = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_' || letter == '-' || letter == '.';
  };
  return !word.empty() && word.size() <= 96 && word.front() != '.' && word.front() != '-' &&
         std::ranges::all_of(word, fits);
}

std::string download_command(const HubName& name) {
  return "hf download " + name.repository + (name.revision == "main" ? "" : " --revision " + name.revision);
}

}  // namespace

std::optional<HubName> HubName::parse(const std::string& name) {
  const size_t at = name.find('@');
  HubName parsed{name.substr(0, at)};
  if (at != std::string::npos) parsed.revision = name.substr(at + 1);
  const size_t slash = parsed.repository.find('/');
  const bool fits = is_hub_word(parsed.repository.substr(0, slash)) &&
                    is_hub_word(parsed.repository.substr(slash + 1)) && is_hub_word(parsed.revision);
  return fits ? std::optional(parsed) : std::nullopt;
}

fs::path locate(const fs::path& name) {
  std::error_code unseen;
  std::optional<HubName> hub = HubName::parse(name);
  if (!hub || fs::exists(name, unseen)) return name;
  if (const size_t slash = hub->repository.find('/'); slash != std::string::npos)
    hub->repository.replace(slash, 1, "--");
  const fs::path folder = hub_cache() / (std::string(kModelFolder) + hub->repository);
  // A branch or a tag is a file with its commit's hash.
  const fs::path reference = folder / "refs" / hub->revision;
  std::string commit = fs::is_regular_file(reference, unseen) ? read_head(reference, 64) : hub->revision;
  commit.erase(commit.find_last_not_of(" \r\n") + 1);
  const fs::path snapshot = folder / "snapshots" / commit;
  return is_hub_word(commit) && fs::is_directory(snapshot, unseen) ? snapshot : name;
}

std::string advice_on_hub_name(const fs::path& name) {
  if (const fs::path found = locate(name); found != name) return advice_on_snapshot(found);
  std::error_code unseen;
  const std::optional<HubName> hub = HubName::parse(name);
  if (!hub || fs::exists(name, unseen) || fs::exists(name.parent_path(), unseen) ||
      is_among(name.extension().string(), {".json", ".model", ".jinja", ".yaml", ".yml"}))
    return "";
  return fmt::format("; nor is it in the Hugging Face cache, {}. If it is on the Hub, get it with: {}",
                     hub_cache().string(), download_command(*hub));
}

std::string advice_on_snapshot(const fs::path& folder) {
  std::string repository = folder.parent_path().parent_path().filename();
  if (folder.parent_path().filename() != "snapshots" || !repository.starts_with(kModelFolder)) return "";
  repository.erase(0, kModelFolder.size());
  if (const size_t dashes = repository.find("--"); dashes != std::string::npos)
    repository.replace(dashes, 2, "/");
  return "; if only a part of it was downloaded, get the rest with: " +
         download_command({repository, locate(repository) == folder ? "main" : folder.filename()});
}

}  // namespace kerf
