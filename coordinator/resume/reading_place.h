#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/dataset.h"

// Where reading goes on when a resume has other data, or another order, than its checkpoint.
namespace kerf {

// How a job's training data is related to a checkpoint's.
struct DataMatch {
  bool has_grown = false;  // neither is a blend, and it starts with all of the checkpoint's
  // For each source, the checkpoint's that has the same tokens. Empty unless blends are involved.
  std::vector<std::optional<int>> origins;
};
DataMatch match_data(const proto::Manifest& stored, const Mixture& training, const proto::Job& job);

// Samples have other numbers in another order. Moves the job's start to the nearest thing to the checkpoint's
// place, and says what that is.
std::string find_place(const proto::Manifest& stored, const DataMatch& data_match, proto::Job& job);

}  // namespace kerf
