#pragma once

#include <string>

#include "core/file.h"
#include "proto/cluster.pb.h"

// Clusters that a job is not running on: cluster.json, and the built-in ones.
namespace kerf {

void write_cluster(const fs::path& path, const proto::Cluster& cluster);

// A built-in cluster, a cluster file, or a run folder that has one. Throws an InputError if it is none of
// these, or if no hardware could be as it says.
proto::Cluster open_cluster(const std::string& name, proto::Precision dtype);

// With that many ranks: hosts are dropped from the end, or repeated under new names.
proto::Cluster resized(proto::Cluster cluster, int ranks);

}  // namespace kerf
