#include "checkpoint/run_folder.h"

#include <fmt/core.h>

#include <algorithm>

#include "checkpoint/manifest.h"
#include "core/error.h"

namespace kerf {

std::optional<int> step_in_name(const fs::path& checkpoint) {
  const std::string name = checkpoint.filename().string();
  constexpr std::string_view kPrefix = "step-";
  if (name.size() != kPrefix.size() + 8 || !name.starts_with(kPrefix) ||
      name.find_first_not_of("0123456789", kPrefix.size()) != std::string::npos) {
    return std::nullopt;
  }
  return std::stoi(name.substr(kPrefix.size()));
}

fs::path RunFolder::checkpoint(int step) const {
  return checkpoints() / fmt::format("step-{:08}", step);
}

std::vector<fs::path> RunFolder::checkpoint_folders(bool committed) const {
  std::vector<fs::path> folders;
  if (!fs::is_directory(checkpoints())) return folders;
  for (const fs::directory_entry& entry : fs::directory_iterator(checkpoints())) {
    if (entry.is_directory() && step_in_name(entry) && fs::exists(manifest_path(entry)) == committed) {
      folders.push_back(entry);
    }
  }
  std::ranges::sort(folders);
  return folders;
}

std::vector<fs::path> RunFolder::set_aside_checkpoints() const {
  if (!fs::is_directory(aside())) return {};
  std::vector<fs::path> folders(fs::directory_iterator(aside()), {});
  std::erase_if(folders, [](const fs::path& entry) { return !fs::is_directory(entry); });
  std::ranges::sort(folders);
  return folders;
}

std::optional<fs::path> RunFolder::newest_checkpoint() const {
  std::vector<fs::path> folders = committed_checkpoints();
  // A live run may have replaced its only one while the folder was being read.
  for (int attempt = 0; attempt < 3 && folders.empty(); ++attempt) folders = committed_checkpoints();
  return folders.empty() ? std::nullopt : std::optional(folders.back());
}

fs::path RunFolder::set_aside(const fs::path& checkpoint, std::string_view reason) const {
  make_folder(aside());
  sync_path(checkpoints());
  const std::string name = checkpoint.filename().string();
  fs::path place = aside() / fmt::format("{}.{}", name, reason);
  for (int number = 2; fs::exists(fs::symlink_status(place)); ++number)
    place = aside() / fmt::format("{}.{}.{}", name, number, reason);
  std::error_code failure;
  fs::rename(checkpoint, place, failure);
  if (failure)
    throw Error("cannot move {} to {}: {}", checkpoint.string(), place.string(), failure.message());
  sync_path(aside());
  sync_path(checkpoints());
  return place;
}

}  // namespace kerf
