#pragma once

#include <memory>
#include <optional>

#include "checkpoint/stored_model.h"
#include "coordinator/setup/tokenizer_choice.h"

namespace kerf {

// What a launch starts from: the run's newest checkpoint, else run.branch_from, else model.from, else
// nothing.
struct RunStart {
  // The checkpoint that it goes on from. This is the launch's one reading of that manifest.
  std::optional<proto::Manifest> resumed;
  fs::path checkpoint;
  // Whether that is another run's, which must be left as it is.
  bool is_branch = false;
  // That other run's checkpoint, or model.from, pinned until the ranks have read it.
  std::shared_ptr<StoredModel> source;
  std::optional<ModelSpec> loaded;  // with model.from
  std::optional<TokenizerOrigin> tokenizer;
  proto::Origin origin;  // as far as the checkpoint has it

  bool loads_weights_alone() const { return loaded && !resumed; }
};

// Throws an InputError if the config asks for another start than its checkpoint had.
RunStart find_start(const proto::Config& config, std::unique_ptr<StoredModel> (*open)(const fs::path&));

// A resume keeps the keys whose defaults would delete checkpoints or change the data or the sums.
proto::Config with_inherited_keys(proto::Config config, const RunStart& start);

// For a job that begins a run or a branch, once it knows its data.
proto::Origin new_origin(const RunStart& start, const proto::Config& config,
                         const std::string& train_fingerprint);

}  // namespace kerf
