#pragma once

#include "coordinator/setup/run_start.h"

namespace kerf {

struct ModelChoice {
  proto::ModelConfig asked;  // the keys that it was sized from
  ModelSpec model;
  int seq_len = 0;  // data.seq_len, whose default the model may limit
  std::vector<std::string> notes;
};

// The config's model, over the one that it loads. A job that is only planned may not know its tokenizer.
ModelChoice choose_model(const proto::Config& config, const RunStart& start, const TokenizerChoice& tokenizer,
                         bool reads_data);

}  // namespace kerf
