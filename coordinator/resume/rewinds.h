#pragma once

#include <optional>
#include <string>
#include <vector>

#include "checkpoint/run_folder.h"
#include "core/range.h"
#include "proto/plan.pb.h"

// Going back to an earlier checkpoint. A rewind counts from the moment that it is in the run's rewinds.json,
// which is written first; whoever next has the lock finishes one that was cut short.
namespace kerf {

// Sets aside all that came after step `to`, and leaves out for good the samples of `skipped_steps`. Returns
// what it did, in lines. The caller has the run's lock.
std::vector<std::string> rewind_run(const RunFolder& run, int to, std::optional<Range> skipped_steps);

// Likewise, for a rewind that was cut short. Returns nothing if there is none.
std::vector<std::string> finish_rewind(const RunFolder& run);

// Adds to `progress` the samples that the run's rewinds have left out of that sample_order.
void apply_skips(const RunFolder& run, const std::string& order, proto::Progress& progress);

}  // namespace kerf
