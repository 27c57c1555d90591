#pragma once

#include "coordinator/report/page_json.h"
#include "coordinator/report/stored_job.h"

// For a job that has a plan. Ranges are [begin, end).
namespace kerf {

// The mesh, what each pipeline rank and each tensor rank holds, and each rank's host if that is known.
PageJson layout_data(const StoredJob& stored);

// A step's passes on each pipeline rank, as the planner predicts them.
PageJson timeline_data(const StoredJob& stored);

}  // namespace kerf
