#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/stored_model.h"
#include "checkpoint/tokenizer_files.h"
#include "coordinator/setup/run_start.h"
#include "coordinator/setup/text_store.h"
#include "proto/cluster.pb.h"
#include "proto/plan.pb.h"

namespace kerf {

struct RunSetup {
  // All but the plan.
  proto::Job job;
  // The keys that the model was sized from.
  proto::ModelConfig asked_model;
  TokenizerFiles tokenizer_files;
  std::shared_ptr<TextStore> text;  // none if the data was not read
  RunStart start;
  // What the user should know before it starts.
  std::vector<std::string> notes;
};

// Gives run.dir its default, and refuses one that lies in a data folder.
void choose_run_folder(proto::Config& config, const fs::path& config_path);

// Works out what a config asks for: the model, the data, and where the run starts. It reads the data, the
// model to load and the run's newest checkpoint, and writes nothing but the tokens of raw text.
RunSetup set_up_run(proto::Config config, const fs::path& config_path, const TextWork& work);
// Only to plan, the data need not be there. The job then has no token counts, and may name no tokenizer.
RunSetup set_up_plan(proto::Config config, const fs::path& config_path);

// Gives the job its plan, and adds the notes on that. `cpu_peak` is as find_peak takes it.
void plan_run(RunSetup& setup, const proto::Cluster& cluster, std::optional<double> cpu_peak = {});

}  // namespace kerf
