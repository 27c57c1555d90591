#include "coordinator/setup/run_setup.h"

#include <algorithm>
#include <optional>

#include "checkpoint/run_folder.h"
#include "checkpoint/stored_model.h"
#include "coordinator/config/balance_keys.h"
#include "coordinator/display/table.h"
#include "coordinator/planner/planner.h"
#include "coordinator/resume/branch_point.h"
#include "coordinator/resume/data_cursors.h"
#include "coordinator/resume/resume_rules.h"
#include "coordinator/resume/rewinds.h"
#include "coordinator/setup/backend_choice.h"
#include "coordinator/setup/data_checks.h"
#include "coordinator/setup/evaluations.h"
#include "coordinator/setup/model_choice.h"
#include "coordinator/setup/run_length.h"
#include "coordinator/setup/tokenizer_choice.h"
#include "coordinator/watch/hardware.h"
#include "core/error.h"
#include "core/input_limits.h"
#include "data/examples/marks.h"
#include "data/listing.h"
#include "data/sample_text.h"
#include "model/stage.h"
#include "model/switches.h"
#include "proto/fields.h"

namespace kerf {
namespace {

// Otherwise the run would go on to read its own logs and checkpoints as data.
void refuse_inside_data(const proto::Config& config, std::string_view key, const std::string& folder) {
  for (const DataSources* sources : {&config.data().train(), &config.data().validation()}) {
    for (const proto::DataSource& source : *sources) {
      if (!would_list(source.path(), folder, true)) continue;
      throw InputError("{}={} lies {} {}; put it elsewhere", key, folder,
                       is_glob(source.path()) ? "within reach of" : "in the data folder", source.path());
    }
  }
}

// Only to plan, no more of the data's keys count than it takes to know the vocabulary.
proto::Config with_data_for_vocab(proto::Config config, const RunStart& start) {
  const proto::DataConfig data = std::exchange(*config.mutable_data(), {});
  if (config.model().has_vocab() || start.tokenizer) return config;
  if (data.has_tokenizer()) {
    config.mutable_data()->set_tokenizer(data.tokenizer());
    return config;
  }
  try {
    if (data.train().empty()) throw InputError("there is no data");
    list_files(data);
  } catch (const InputError& fault) {
    throw InputError("the vocabulary is unknown, as {}; set model.vocab or data.tokenizer", fault.what());
  }
  *config.mutable_data() = data;
  return config;
}

// To plan, the data need not be there.
bool will_have_examples(const proto::DataConfig& data, const RunStart& start) try {
  return std::ranges::any_of(list_files(data),
                             [](const DataFile& file) { return file.examples != ExampleKind::none; });
} catch (const InputError&) {
  return start.resumed && start.resumed->config().data().has_pack();
}

proto::Config filled_in(proto::Config config, const ModelChoice& choice) {
  const proto::ModelConfig keys = std::exchange(*config.mutable_model(), {});
  config.mutable_data()->set_seq_len(choice.seq_len);
  config.mutable_data()->set_every_file(config.data().every_file());
  proto::fill_defaults(config);
  proto::ModelConfig& model = *config.mutable_model() = choice.model;
  if (keys.has_from()) model.set_from(keys.from());
  if (keys.lora().has_from()) model.mutable_lora()->set_from(keys.lora().from());
  if (keys.has_params()) model.set_params(keys.params());
  if (keys.has_active_params()) model.set_active_params(keys.active_params());
  if (keys.has_aspect_ratio()) model.set_aspect_ratio(keys.aspect_ratio());
  fill_balance_keys(choice.model, *config.mutable_train());
  return config;
}

// All that can be told without reading the data, but for where in it the job starts.
RunSetup draft_run(const proto::Config& config, const RunStart& start, const TokenizerChoice& tokenizer,
                   bool reads_data) {
  const ModelChoice choice = choose_model(config, start, tokenizer, reads_data);
  RunSetup setup{
      .asked_model = choice.asked, .tokenizer_files = tokenizer.files(), .notes = tokenizer.notes()};
  append(setup.notes, choice.notes);
  if (config.optimizer().has_min_lr() && config.optimizer().schedule() == proto::RATE_SCHEDULE_CONSTANT)
    setup.notes.emplace_back("optimizer.min_lr has no effect, as the schedule is constant");

  proto::Job& job = setup.job;
  *job.mutable_model() = choice.model;
  *job.mutable_config() = filled_in(config, choice);
  if (start.resumed) {
    job.set_resume_from(start.checkpoint);
    *job.mutable_started_from() = start.origin;
    *job.mutable_file_digests() = start.resumed->file_digests();
  } else if (start.source) {
    job.set_weights_from(start.source->folder());
  }
  tokenizer.describe_in(job);
  set_length(config.train().steps(), config, start.resumed ? &*start.resumed : nullptr, job);
  return setup;
}

// The first of the data that is at the start of a sample.
std::optional<std::string> show_an_example(const Mixture& training, const TokenizerChoice& tokenizer,
                                           int64_t seq_len) {
  constexpr int64_t kMostTries = 4096;
  const auto source = std::ranges::find_if(training.sources, &Corpus::has_examples);
  if (source == training.sources.end()) return std::nullopt;
  const Samples samples({{*source}, {1}}, {.seq_len = seq_len, .vocab = kExampleMarks});
  Sample sample;
  for (int64_t number = 0; number < std::min(samples.count(), kMostTries); ++number) {
    samples.read(number, sample);
    if (!sample.has_examples) continue;
    const int64_t end =
        std::find(sample.positions.begin() + 1, sample.positions.end(), 0) - sample.positions.begin();
    std::string text = text_of_sample(sample, {0, end}, tokenizer.applied(), true);
    for (size_t at = text.find('\n'); at != std::string::npos; at = text.find('\n', at))
      text.replace(at, 1, "↵");
    return "an example, with its targets in ⟦ ⟧: " + printable(text, 1200);
  }
  return std::nullopt;
}

// Prepares raw text, and tells the job what the data holds.
Dataset read_data(const TokenizerChoice& tokenizer, const TextWork& work, RunSetup& setup) {
  proto::Job& job = setup.job;
  append(setup.notes, check_document_marks(job));
  setup.text = std::make_shared<TextStore>(job.config(), work);
  Dataset dataset = setup.text->open(tokenizer, job);
  append(setup.notes, setup.text->notes());
  append(setup.notes, check_dataset(dataset, job));
  if (const auto example = show_an_example(dataset.training, tokenizer, job.config().data().seq_len()))
    setup.notes.push_back(*example);
  const DataIdentity identity = identify(dataset.training);
  job.set_train_tokens(dataset.training.tokens());
  job.set_train_fingerprint(identity.fingerprint);
  job.mutable_train_sources()->Add(identity.sources.begin(), identity.sources.end());
  job.set_validation_tokens(dataset.validation.tokens());
  job.set_validation_samples(Samples(dataset.validation, validation_rules(job)).count());
  job.set_train_digest(
      digest_training_data(dataset.training_files, *job.mutable_file_digests(), work.check_stop));
  return dataset;
}

// Sets job.start, and returns the notes on that. `training` is null for a job that is only planned.
std::vector<std::string> find_first_step(const proto::Config& asked, const RunStart& start,
                                         const TokenizerChoice& tokenizer, const Mixture* training,
                                         bool has_length, proto::Job& job) {
  std::vector<std::string> notes;
  if (start.resumed) {
    const ResumeRequest request{
        asked,
        start.is_branch,
        tokenizer.has_changed(),
        training != nullptr,
        training != nullptr ? match_data(*start.resumed, *training, job) : DataMatch(),
        has_length};
    notes = apply_resume_rules(*start.resumed, request, job);
  }
  if (start.is_branch)
    notes.push_back(fmt::format("{} is a new branch of {}", asked.run().dir(), job.resume_from()));
  // A checkpoint that is older than a rewind does not know of it.
  if (const auto run = start.is_branch ? run_holding(start.checkpoint) : RunFolder(asked.run().dir()))
    apply_skips(*run, sample_order(cursor_of(job)), *job.mutable_start());
  for (const proto::SkippedSamples& skipped : job.start().skipped_samples()) {
    if (skipped.end() <= job.start().samples()) continue;
    notes.push_back(fmt::format("samples {} to {} will be left out, as a rewind asked", skipped.begin(),
                                skipped.end() - 1));
  }
  return notes;
}

// The same, and sets its last step. In tokens or epochs that depends on the first, whose notes speak of the
// last.
std::vector<std::string> find_steps(const proto::Config& asked, const RunStart& start,
                                    const TokenizerChoice& tokenizer, const Mixture* training,
                                    proto::Job& job) {
  if (asked.train().has_tokens() || (asked.train().has_epochs() && job.has_train_tokens())) {
    find_first_step(asked, start, tokenizer, training, false, job);
    set_length(count_steps(asked.train(), job), asked, start.resumed ? &*start.resumed : nullptr, job);
  }
  std::vector<std::string> notes = find_first_step(asked, start, tokenizer, training, true, job);
  if (start.is_branch && training != nullptr && job.start().step() >= job.last_step()) {
    throw InputError(
        "run.branch_from={} is at step {}, and a branch counts on from there; set {} beyond it",
        asked.run().branch_from(), job.start().step(),
        job.start().step() < job.config().train().steps() ? "run.stop_after" : length_key(asked.train()));
  }
  append(notes, notes_on_length(asked.train(), job));
  return notes;
}

// For a plan in epochs: from token files' headers, or else from the checkpoint.
void count_training_tokens(const RunStart& start, proto::Job& job) try {
  if (job.config().data().train().empty()) return;
  const OpenText no_text = [](const RawText&) -> std::string { throw InputError("raw text is not read"); };
  job.set_train_tokens(
      open_training_data(job.config().data(), no_text, job.tokenizer().start()).training.tokens());
} catch (const InputError&) {
  if (start.resumed) job.set_train_tokens(start.resumed->train_tokens());
}

}  // namespace

void choose_run_folder(proto::Config& config, const fs::path& config_path) {
  if (!config.run().has_dir()) config.mutable_run()->set_dir(("runs" / config_path.stem()).string());
  refuse_inside_data(config, "run.dir", config.run().dir());
  if (config.data().has_prepared_dir())
    refuse_inside_data(config, "data.prepared_dir", config.data().prepared_dir());
}

RunSetup set_up_run(proto::Config config, const fs::path& config_path, const TextWork& work) {
  choose_run_folder(config, config_path);
  if (config.data().train().empty())
    throw InputError("there is no data; set data.train to a file or a folder");
  check_sources(config.data());
  check_length_keys(config);
  RunStart start = find_start(config, open_model);
  config = with_inherited_keys(config, start);
  const TokenizerChoice tokenizer(config, start.tokenizer);
  RunSetup setup = draft_run(config, start, tokenizer, true);
  Dataset dataset = read_data(tokenizer, work, setup);

  // A loaded model may lack rows for the last tokens of its own tokenizer, and needs them only if they occur.
  if (const std::optional<int32_t> vocab = tokenizer.vocab();
      vocab && start.loads_weights_alone() && !config.model().has_vocab() &&
      dataset.largest_id >= setup.job.model().vocab()) {
    config.mutable_model()->set_vocab(*vocab);
    setup.text->keep();
    setup = draft_run(config, start, tokenizer, true);
    dataset = read_data(tokenizer, work, setup);
  }

  proto::Job& job = setup.job;
  append(setup.notes, find_steps(config, start, tokenizer, &dataset.training, job));
  if (!start.resumed || start.is_branch)
    *job.mutable_started_from() = new_origin(start, job.config(), job.train_fingerprint());
  setup.start = std::move(start);
  return setup;
}

RunSetup set_up_plan(proto::Config config, const fs::path& config_path) {
  choose_run_folder(config, config_path);
  check_sources(config.data());
  check_length_keys(config);
  RunStart start = find_start(config, open_model_to_plan);
  config = with_inherited_keys(config, start);
  if (!config.data().has_pack() && will_have_examples(config.data(), start))
    config.mutable_data()->set_pack(true);
  const TokenizerChoice tokenizer(with_data_for_vocab(config, start), start.tokenizer);
  RunSetup setup = draft_run(config, start, tokenizer, false);
  count_validation_samples(setup.job);
  if (config.train().has_epochs()) count_training_tokens(start, setup.job);
  append(setup.notes, find_steps(config, start, tokenizer, nullptr, setup.job));
  setup.start = std::move(start);
  return setup;
}

void plan_run(RunSetup& setup, const proto::Cluster& cluster, std::optional<double> cpu_peak) {
  proto::Job& job = setup.job;
  const std::optional<proto::Manifest>& resumed = setup.start.resumed;
  if (const auto note = choose_instruction_set(*job.mutable_config(), cluster,
                                               resumed ? resumed->config() : proto::Config()))
    setup.notes.push_back(*note);
  *job.mutable_plan() =
      resumed ? plan_resume(job, *resumed, cluster) : make_plan(job.config(), job.model(), cluster);
  plan_evaluations(job);
  proto::Plan& plan = *job.mutable_plan();
  if (const std::optional<Peak> peak = find_peak(cluster, job, cpu_peak))
    plan.set_peak_share(plan.step_flops() / plan.step_seconds() / peak->flops);
  if (is_on_gpus(job.config())) plan.set_gpu_hours(plan.train_seconds() * plan.ranks() / 3600);
  if (resumed)
    append(setup.notes, layout_changes(resumed->config().parallel(), config_as_run(job).parallel()));
  append(setup.notes, hardware_notes(job, cluster));
}

}  // namespace kerf
