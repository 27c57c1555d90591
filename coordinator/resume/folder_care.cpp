#include "coordinator/resume/folder_care.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "checkpoint/manifest.h"
#include "checkpoint/removal.h"
#include "checkpoint/shard_file.h"
#include "core/error.h"

namespace kerf {
namespace {

// Empty if it is no file that can be read.
std::string head_or_nothing(const fs::path& path) try {
  std::error_code unreadable;
  return fs::is_regular_file(path, unreadable) ? read_head(path, 1 << 16) : "";
} catch (const InputError&) {
  return "";
}

bool holds_anything(const fs::path& path) {
  std::error_code unreadable;
  return (fs::is_regular_file(path, unreadable) || fs::is_directory(path, unreadable)) &&
         !fs::is_empty(path, unreadable) && !unreadable;
}

bool is_kerfs_checkpoint(const fs::path& folder) {
  const std::string manifest = head_or_nothing(manifest_path(folder));
  const fs::path shard = folder / shard_name(0);
  return (manifest.find("\"format_version\"") != std::string::npos &&
          manifest.find("\"progress\"") != std::string::npos) ||
         (!head_or_nothing(shard).empty() && ShardFileReader::recognises(shard));
}

// The reading is the first thing that a launch writes.
bool has_sign_of_kerf(const RunFolder& run) {
  if (head_or_nothing(run.reading()).starts_with(R"({"config":{"data":)")) return true;
  if (head_or_nothing(run.log()).find("  model   ") == std::string_view("2026-01-01 00:00:00").size())
    return true;
  return std::ranges::any_of(run.committed_checkpoints(), is_kerfs_checkpoint) ||
         std::ranges::any_of(run.unfinished_checkpoints(), is_kerfs_checkpoint) ||
         std::ranges::any_of(run.set_aside_checkpoints(), is_kerfs_checkpoint);
}

void copy_durably(const fs::path& from, const fs::path& to) {
  if (!holds_anything(from)) return;
  if (fs::is_directory(from)) {
    make_folder(to);
    for (const fs::path& entry : std::vector<fs::path>(fs::directory_iterator(from), {})) {
      if (!fs::is_directory(entry)) copy_durably(entry, to / entry.filename());
    }
  } else {
    fs::copy_file(from, to);
  }
  sync_path(to);
}

fs::path copy_history(const RunFolder& run) {
  fs::path place = run.history() / "1";
  for (int number = 2; fs::exists(place); ++number) place = run.history() / std::to_string(number);
  make_folder(place);
  for (const fs::path& path :
       {run.metrics(), run.tensorboard(), run.traces(), run.config(), run.plan(), run.reading()})
    copy_durably(path, place / path.filename());
  for (const fs::path& folder : {place, run.history(), run.root()}) sync_path(folder);
  return place;
}

}  // namespace

void refuse_others_folder(const RunFolder& run, const fs::path& config_path) {
  std::error_code unseen;
  if (!fs::is_directory(run.root(), unseen)) return;
  std::vector<std::string> names;
  for (const fs::path& path :
       {run.config(), run.plan(), run.cluster(), run.log(), run.metrics(), run.reading(), run.rewinds(),
        run.accounts(), run.stop_file(), run.tensorboard(), run.traces(), run.checkpoints()}) {
    const bool is_own_config =
        path == run.config() && (may_replace_config(run) || fs::equivalent(path, config_path, unseen));
    if (holds_anything(path) && !is_own_config) names.push_back(path.filename());
  }
  if (const fs::path lock = run.root() / ".lock";
      holds_anything(lock) && !head_or_nothing(lock).starts_with("process "))
    names.push_back(lock.filename());
  if (names.empty() || has_sign_of_kerf(run)) return;
  throw InputError(
      "{} has files under kerf's names that kerf did not write: {}; nothing was changed, so choose "
      "another run.dir, or move them away",
      run.root().string(), fmt::join(names, ", "));
}

// kerf fills in keys that next to nobody sets.
bool may_replace_config(const RunFolder& run) {
  if (!holds_anything(run.config())) return true;
  const std::string text = fs::is_regular_file(run.config()) ? read_file(run.config()) : "";
  return std::ranges::all_of(std::array{"\n  skip_limit: ", "\n  hang_timeout: ", "\n  overlap: "},
                             [&](const char* key) { return text.find(key) != std::string::npos; });
}

std::vector<std::string> tidy_run_folder(const RunFolder& run) {
  std::vector<std::string> notes;
  const Clearance clearance = clear_unfinished(run);
  notes.reserve(clearance.removed.size() + clearance.set_aside.size());
  for (const fs::path& folder : clearance.removed)
    notes.push_back("removed the unfinished save " + folder.string());
  for (const fs::path& folder : clearance.set_aside)
    notes.push_back("a checkpoint had no manifest, and is now " + folder.string());
  const bool loses_steps = !run.newest_checkpoint() || !clearance.set_aside.empty();
  if (loses_steps && (holds_anything(run.metrics()) || holds_anything(run.tensorboard())))
    notes.push_back("the metrics as they were are in " + copy_history(run).string());
  return notes;
}

}  // namespace kerf
