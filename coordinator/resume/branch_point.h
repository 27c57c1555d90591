#pragma once

#include <optional>

#include "checkpoint/run_folder.h"
#include "checkpoint/stored_model.h"

namespace kerf {

// The run in whose checkpoints/ a checkpoint lies, if it does.
std::optional<RunFolder> run_holding(const fs::path& checkpoint);

// The checkpoint that run.branch_from names, pinned. If there is none, that is an InputError.
std::unique_ptr<StoredModel> open_branch_point(const proto::RunConfig& run);

// For a branch that has no checkpoint yet: an earlier launch may have begun at another step of the source.
void forget_unsaved_steps(const RunFolder& branch);

}  // namespace kerf
