#pragma once

#include <string>
#include <vector>

#include "coordinator/planner/layout.h"
#include "proto/cluster.pb.h"
#include "proto/plan.pb.h"

namespace kerf {

// Chooses what a filled-in config leaves out of `parallel`, and cuts the stages, for the shortest step that
// fits in memory. A pinned config's choices do not depend on the cluster's speeds. If no layout will do, an
// InputError says why.
proto::Plan make_plan(const proto::Config& config, const ModelSpec& model, const proto::Cluster& cluster,
                      Purpose purpose = Purpose::train);

// A resumed job keeps its checkpoint's layout if it can, and so its bits.
proto::Plan plan_resume(const proto::Job& job, const proto::Manifest& stored, const proto::Cluster& cluster);

// A planned job's config with its layout written in, as a run stores it.
proto::Config config_as_run(const proto::Job& job);
// Stores that, and what else plan_resume needs.
void record_plan(const proto::Job& job, proto::Manifest& manifest);

// What the user should know of the hardware that a job was planned for.
std::vector<std::string> hardware_notes(const proto::Job& job, const proto::Cluster& cluster);

}  // namespace kerf
