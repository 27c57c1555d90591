#pragma once

#include <string>
#include <vector>

#include "coordinator/report/runs.h"

namespace kerf {

// One HTML page that needs no other file: the runs as JSON, and the scripts of page/ that draw them.
std::string report_page(const std::vector<ReportedRun>& runs, std::string_view version);

}  // namespace kerf
