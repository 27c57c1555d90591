#pragma once

#include "core/file.h"
#include "proto/report.pb.h"

namespace kerf {

// In the JSON trace format that Perfetto opens: a process for each rank, on rank 0's clock.
void write_trace(const fs::path& path, const proto::TraceReport& trace);

}  // namespace kerf
