#include "coordinator/resume/damaged_checkpoints.h"

#include <algorithm>

#include "checkpoint/base_file.h"
#include "checkpoint/damage.h"
#include "checkpoint/verify.h"
#include "coordinator/watch/log.h"

namespace kerf {
namespace {

constexpr std::string_view kDamaged = "damaged";

std::string lost_run_advice(const RunFolder& run) {
  return fmt::format(
      "{} has no usable checkpoint left, and the damaged ones are in {}; repair one and move it back, or, to "
      "start anew, choose another run.dir or move that folder away",
      run.root().string(), run.aside().string());
}

std::optional<std::string> first_damage(const fs::path& checkpoint, std::span<const fs::path> files) {
  try {
    const CheckpointVerifier verifier(checkpoint);
    for (const fs::path& file : files) verifier.verify(file.filename());
  } catch (const DamagedFile& damage) {
    return damage.what();
  }
  return std::nullopt;
}

// Whether no checkpoint has another one.
bool is_everyones_base(const RunFolder& run, const fs::path& file) {
  return file.filename() == kBaseName &&
         std::ranges::all_of(run.committed_checkpoints(), [&](const fs::path& checkpoint) {
           std::error_code absent;
           return !fs::exists(checkpoint / kBaseName) || fs::equivalent(checkpoint / kBaseName, file, absent);
         });
}

}  // namespace

void refuse_lost_run(const RunFolder& run) {
  const auto is_damaged = [](const fs::path& folder) { return folder.string().ends_with(kDamaged); };
  if (!run.newest_checkpoint() && std::ranges::any_of(run.set_aside_checkpoints(), is_damaged))
    throw InputError("{}", lost_run_advice(run));
}

bool set_aside_if_damaged(const RunFolder& run, std::span<const fs::path> files, std::string_view complaint) {
  const std::optional<fs::path> newest = run.newest_checkpoint();
  if (!newest) return false;
  const auto is_of_newest = [&](const fs::path& file) {
    std::error_code absent;
    return fs::equivalent(file.parent_path(), *newest, absent);
  };
  if (!std::ranges::all_of(files, is_of_newest)) return false;

  // One host's bad view of the folder must not cost the run its checkpoints, one after the other.
  const std::optional<std::string> damage = first_damage(*newest, files);
  if (!damage) {
    throw InputError(
        "{}; but rank 0 reads it whole, so it was left in place. Check that host's memory, and its view of "
        "the file system",
        complaint);
  }
  if (std::ranges::any_of(files, [&](const fs::path& file) { return is_everyones_base(run, file); })) {
    throw InputError(
        "{}. The run's checkpoints share that file, so none was set aside. To make it anew, train one step "
        "of LoRA from the same model.from in another run.dir, and copy that checkpoint's {} into its place",
        complaint, kBaseName);
  }
  const Log log(run.log());
  log.write(fmt::format("damage  {}", *damage));
  log.write(fmt::format("damage  moved that checkpoint to {}", run.set_aside(*newest, kDamaged).string()));
  if (const auto earlier = run.newest_checkpoint()) {
    log.write(fmt::format("damage  falling back to {}", earlier->string()));
    return true;
  }
  log.record_error(lost_run_advice(run));
  throw InputError("{}. {}", complaint, lost_run_advice(run));
}

}  // namespace kerf
