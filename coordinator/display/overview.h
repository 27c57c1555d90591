#pragma once

#include <string>

#include "coordinator/display/table.h"
#include "proto/cluster.pb.h"
#include "proto/plan.pb.h"

namespace kerf {

// The log's opening lines: the model, the data, which rank holds what, and why.
Lines describe_job(const proto::Job& job, const proto::Cluster& cluster);

// Parts of those.
Lines describe_model(const proto::Job& job);
std::string describe_layout(const proto::Plan& plan);
// What the prediction rests on. It starts with "not measured" unless that was.
std::string describe_basis(const proto::Plan& plan);

}  // namespace kerf
