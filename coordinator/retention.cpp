#include "coordinator/retention.h"

#include "checkpoint/manifest.h"
#include "checkpoint/removal.h"
#include "core/error.h"

namespace kerf {
namespace {

bool is_milestone(const proto::CheckpointConfig& config, int step) {
  return config.milestone_every() > 0 && step % config.milestone_every() == 0;
}

bool was_saved_to_stay(const fs::path& checkpoint) try {
  const proto::Manifest manifest = read_manifest_alone(checkpoint);
  const int step = manifest.progress().step();
  return is_milestone(manifest.config().checkpoint(), step) || step == manifest.config().train().steps();
} catch (const InputError&) {
  return true;  // there is no telling
}

}  // namespace

void keep_as_end_of_schedule(const fs::path& checkpoint) {
  if (!was_saved_to_stay(checkpoint) && !fs::is_symlink(checkpoint) && !fs::exists(checkpoint / "KEEP"))
    write_atomically(checkpoint / "KEEP", "The schedule was shortened to end here.\n");
}

bool Retention::is_kept_for_good(const fs::path& checkpoint) {
  const fs::path mark = checkpoint / "KEEP";
  if (fs::exists(mark)) return true;
  const auto [known, is_new] = is_kept_by_manifest_.try_emplace(checkpoint);
  if (is_new) known->second = was_saved_to_stay(checkpoint);
  if (known->second) return true;
  if (!is_milestone(config_, step_in_name(checkpoint).value_or(0))) return false;
  if (!fs::is_symlink(checkpoint)) write_atomically(mark, "It became a milestone after it was saved.\n");
  return true;
}

std::vector<std::string> Retention::prune() {
  std::vector<int> steps;
  std::vector<int> ordinary;
  for (const fs::path& checkpoint : run_.committed_checkpoints()) {
    const int step = steps.emplace_back(step_in_name(checkpoint).value_or(0));
    if (!is_kept_for_good(checkpoint)) ordinary.push_back(step);
  }
  // The end of a schedule is among the newest, as long as it is the last.
  const bool counts_newest = !steps.empty() && (ordinary.empty() || ordinary.back() != steps.back()) &&
                             !is_milestone(config_, steps.back());
  const int64_t surplus = std::ssize(ordinary) + (counts_newest ? 1 : 0) - config_.keep();
  const std::set<int> before_rise = losses_.last_before_rise(steps);
  std::vector<std::string> lines;
  for (int64_t i = 0; i < surplus; ++i) {
    const fs::path checkpoint = run_.checkpoint(ordinary[i]);
    if (!before_rise.contains(ordinary[i])) {
      prune_checkpoint(run_, checkpoint);
    } else if (announced_.insert(ordinary[i]).second) {
      lines.push_back(fmt::format("note    {} is kept until the loss is as low again as it was then",
                                  checkpoint.string()));
    }
  }
  return lines;
}

}  // namespace kerf
