#pragma once

#include <string>
#include <vector>

#include "coordinator/report/history.h"
#include "coordinator/report/stored_job.h"

namespace kerf {

struct ReportedRun {
  RunFolder folder;
  std::string name;  // as much of the path's end as tells it from the others
  StoredJob stored;
  History history;
};

// Each once, in the order given. One that is no run folder is an InputError.
std::vector<RunFolder> find_runs(const std::vector<std::string>& paths);

// Throws an InputError unless a page can be written there, and nothing of the runs would change.
void check_page_path(const fs::path& page, const std::vector<RunFolder>& runs);

std::vector<ReportedRun> read_runs(const std::vector<RunFolder>& folders);

}  // namespace kerf
