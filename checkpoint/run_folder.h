#pragma once

#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "core/file.h"

namespace kerf {

// The step in a name of the form step-00000100. Only such folders are ever resumed from or removed.
std::optional<int> step_in_name(const fs::path& checkpoint);

// Where things are in a run's folder.
class RunFolder {
 public:
  explicit RunFolder(fs::path root) : root_(std::move(root)) {}

  const fs::path& root() const { return root_; }
  fs::path config() const { return root_ / "config.yaml"; }
  fs::path plan() const { return root_ / "plan.json"; }
  fs::path cluster() const { return root_ / "cluster.json"; }
  fs::path log() const { return root_ / "coordinator.log"; }
  fs::path metrics() const { return root_ / "metrics.jsonl"; }
  fs::path stop_file() const { return root_ / "STOP"; }
  fs::path reading() const { return root_ / "reading.jsonl"; }
  fs::path rewinds() const { return root_ / "rewinds.json"; }
  fs::path accounts() const { return root_ / "accounts.json"; }
  fs::path tensorboard() const { return root_ / "tensorboard"; }
  fs::path traces() const { return root_ / "traces"; }
  fs::path prepared() const { return root_ / "prepared"; }
  // The metrics and the like of launches whose steps were lost.
  fs::path history() const { return root_ / "earlier-starts"; }
  fs::path checkpoints() const { return root_ / "checkpoints"; }
  fs::path checkpoint(int step) const;
  // Inside checkpoints(), which may be a link to another file system.
  fs::path base() const { return checkpoints() / ".base.h5"; }  // what a launch's saves link to
  fs::path aside() const { return checkpoints() / "set-aside"; }

  // Those that have a manifest, those that have none, and those in aside(). Oldest first.
  std::vector<fs::path> committed_checkpoints() const { return checkpoint_folders(true); }
  std::vector<fs::path> unfinished_checkpoints() const { return checkpoint_folders(false); }
  std::vector<fs::path> set_aside_checkpoints() const;
  std::optional<fs::path> newest_checkpoint() const;

  // Moves a checkpoint durably to aside()/step-00000100.REASON, with a number before the reason if that is
  // taken. Returns the new path.
  fs::path set_aside(const fs::path& checkpoint, std::string_view reason) const;

 private:
  std::vector<fs::path> checkpoint_folders(bool committed) const;

  fs::path root_;
};

}  // namespace kerf
