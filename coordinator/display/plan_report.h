#pragma once

#include <string>

#include "coordinator/display/table.h"
#include "proto/cluster.pb.h"
#include "proto/plan.pb.h"

// What `kerf plan` prints.
namespace kerf {

Lines report_plan(const proto::Job& job, const proto::Cluster& cluster);

// The command that trains on this layout. `words` are the config and the overrides that it was planned with.
std::string describe_launch(const proto::Job& job, const proto::Cluster& cluster,
                            std::vector<std::string> words);

// Parts of the report.
std::string describe_cluster(const proto::Cluster& cluster, const proto::Config& config);
// A layout and its prediction, as cells under the heading.
Row layout_heading();
Row layout_cells(const proto::Plan& plan);

}  // namespace kerf
