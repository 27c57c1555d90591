#pragma once

#include <span>
#include <string>
#include <vector>

#include "checkpoint/stored_model.h"
#include "proto/cluster.pb.h"
#include "proto/plan.pb.h"

namespace kerf {

struct EvalSetup {
  proto::Job job;
  std::shared_ptr<StoredModel> source;  // pinned
  std::string device;                   // what was chosen, and why
  std::vector<std::string> notes;
};

// Those that bear on evaluation.
std::vector<std::string> eval_keys();

// What `kerf eval` was asked, as a config whose validation data is `data`. An override of any other key is an
// InputError.
proto::Config eval_config(const std::string& model, const std::string& data, int seq_len,
                          std::span<const std::string> overrides);

// The planned job for such a config. It reads the model and the data, and changes nothing.
EvalSetup set_up_eval(const proto::Config& asked, const proto::Cluster& cluster);

}  // namespace kerf
