#pragma once

#include <span>

#include "checkpoint/run_folder.h"

// What `train` does about a run's own damaged checkpoints. No other command moves one.
namespace kerf {

// Throws an InputError if the run had checkpoints and has lost them all to damage, so that it never starts
// from scratch unasked.
void refuse_lost_run(const RunFolder& run);

// `files` are those that ranks found damaged. If they are not the newest checkpoint's, this returns false.
// Otherwise it reads them itself, sets that checkpoint aside and logs why. Where it finds no damage, or no
// checkpoint is left, it throws an InputError that begins with `complaint`, the ranks' message.
bool set_aside_if_damaged(const RunFolder& run, std::span<const fs::path> files, std::string_view complaint);

}  // namespace kerf
