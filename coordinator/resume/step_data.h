#pragma once

#include <memory>

#include "checkpoint/run_folder.h"
#include "data/dataset.h"

namespace kerf {

// The training data of a step that a run has taken or would take. Finding it writes nothing.
struct StepData {
  // With the paths, the tokenizer and the prepared tokens by which that data is read now.
  proto::DataCursor cursor;
  std::unique_ptr<Tokenizer> tokenizer;  // none if the run does not have it, or kerf cannot apply it
  Dataset dataset;
};

// `moved` may have other paths for it. Data that is no longer what the step took is an InputError.
StepData open_step_data(const RunFolder& run, int step, const proto::DataConfig& moved);

}  // namespace kerf
