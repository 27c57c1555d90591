#include "coordinator/resume/branch_point.h"

#include "checkpoint/pin.h"
#include "core/error.h"

namespace kerf {

std::optional<RunFolder> run_holding(const fs::path& checkpoint) {
  fs::path written = fs::absolute(checkpoint).lexically_normal();
  if (!written.has_filename()) written = written.parent_path();
  // Either checkpoints/ or the path given may be a link.
  std::error_code absent;
  for (const fs::path& path : {written, fs::canonical(checkpoint, absent)}) {
    RunFolder run(path.parent_path().parent_path());
    if (run.checkpoints() == path.parent_path()) return run;
  }
  return std::nullopt;
}

std::unique_ptr<StoredModel> open_branch_point(const proto::RunConfig& run) {
  if (std::error_code absent; fs::is_directory(run.branch_from(), absent)) {
    if (const auto pin = PinnedCheckpoint::at(run.branch_from())) return open_model(pin->folder());
  }
  throw InputError(
      "run.branch_from={} is neither a checkpoint nor a run folder that has one; for a model's weights "
      "alone, use model.from",
      run.branch_from());
}

void forget_unsaved_steps(const RunFolder& branch) {
  fs::remove(branch.metrics());
  fs::remove(branch.reading());
}

}  // namespace kerf
