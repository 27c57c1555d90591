#include "coordinator/setup/run_setup.h"

#include <algorithm>
#include <optional>
#include <ranges>

#include "checkpoint/manifest.h"
#include "checkpoint/run_folder.h"
#include "checkpoint/stored_model.h"
#include "coordinator/config/learning_rate_keys.h"
#include "coordinator/display/table.h"
#include "coordinator/planner/planner.h"
#include "coordinator/resume/branch_point.h"
#include "coordinator/resume/origin.h"
#include "coordinator/resume/resume_rules.h"
#include "coordinator/resume/rewinds.h"
#include "coordinator/setup/data_checks.h"
#include "coordinator/setup/evaluations.h"
#include "coordinator/setup/tokenizer_choice.h"
#include "core/checksum.h"
#include "core/error.h"
#include "data/samples.h"
#include "model/sizing.h"
#include "model/sizing_notes.h"
#include "model/switches.h"
#include "proto/fields.h"
#include "proto/json.h"

namespace kerf {
namespace {

constexpr int kUsualSeqLen = 512;
constexpr int kUsualKeep = 3;

// Keys whose defaults would delete checkpoints or change the data, if they took the place of what the run
// had.
void inherit_keys(proto::Config& config, const proto::Config& stored, bool is_branch) {
  if (!is_branch && !config.checkpoint().has_keep())
    config.mutable_checkpoint()->set_keep(std::max(kUsualKeep, stored.checkpoint().keep()));
  const auto paths = [](const proto::Config& of) {
    return std::views::transform(of.data().train(), &proto::DataSource::path);
  };
  const bool has_new_data = std::ranges::count(config.run().allow_change(), proto::CHANGE_DATA) > 0 &&
                            !std::ranges::equal(paths(config), paths(stored));
  if (!config.data().has_every_file() && !has_new_data)
    config.mutable_data()->set_every_file(stored.data().every_file());
}

// Otherwise the run would go on to read its own logs and checkpoints as data.
void refuse_inside_data(const proto::Config& config, std::string_view key, const std::string& folder) {
  std::error_code unreadable;  // is reported when the path is used
  const fs::path run = fs::weakly_canonical(fs::absolute(folder), unreadable);
  for (const DataSources* sources : {&config.data().train(), &config.data().validation()}) {
    for (const proto::DataSource& source : *sources) {
      if (!fs::is_directory(source.path(), unreadable)) continue;
      const fs::path within = run.lexically_relative(fs::canonical(source.path()));
      // A part that starts with a dot either leads out of the folder, or is hidden from the reader.
      const auto escapes = [](const fs::path& part) { return part != "." && part.string().starts_with('.'); };
      if (within.empty() || std::any_of(within.begin(), within.end(), escapes)) continue;
      throw InputError("{}={} lies in the data folder {}; put it elsewhere", key, folder, source.path());
    }
  }
}

class Setup {
 public:
  // With no `work`, it does not read the data.
  Setup(const proto::Config& config, const std::optional<TextWork>& work)
      : config_(config),
        reads_data_(work.has_value()),
        is_vocab_asked_(config.model().has_vocab()),
        request_{.asked_optimizer = config.optimizer(), .has_data = reads_data_} {
    if (reads_data_ && config.data().train().empty())
      throw InputError("there is no data; set data.train to a file or a folder");
    check_sources(config.data());
    find_checkpoint();
    if (config.model().has_from()) open_source();
    choose_tokenizer();
    choose_model();
    fill_config();
    work ? open_data(*work) : count_validation_samples(result_.job);
    if (resumed_) go_on_from(*resumed_);
    find_skips();
    if (work && (!resumed_ || result_.is_branch)) record_origin();
  }

  // A loaded model may lack rows for the last tokens of its own tokenizer, and needs them only if they occur.
  std::optional<int32_t> vocab_for_data() const {
    const bool lacks_rows =
        loaded_ && !resumed_ && !is_vocab_asked_ && largest_id_ >= result_.job.model().vocab();
    return lacks_rows ? tokenizer_.vocab() : std::nullopt;
  }

  RunSetup result() && { return std::move(result_); }

 private:
  void find_checkpoint() {
    const proto::RunConfig& run = config_.run();
    const std::optional<fs::path> own = RunFolder(run.dir()).newest_checkpoint();
    refuse_starting_from_itself(config_);
    if (!own && !run.has_branch_from()) return;
    result_.is_branch = request_.is_branch = !own;
    if (!own) result_.source = open_branch_point(run);
    result_.job.set_resume_from(own ? *own : result_.source->folder());
    const proto::Manifest& stored = resumed_.emplace(own ? read_manifest(*own) : *result_.source->manifest());
    hold_against_origin(config_, stored, !own);
    *result_.job.mutable_started_from() = origin_of(stored);
    *result_.job.mutable_file_digests() = stored.file_digests();
    inherit_keys(config_, stored.config(), !own);
  }

  void open_source() {
    // A run that has a checkpoint no longer needs the model that it began with.
    if (resumed_) {
      loaded_ = resumed_->model();
      return;
    }
    const StoredModel& source = *(result_.source = open_model(config_.model().from()));
    loaded_ = source.model();
    tokenizer_origin_ = TokenizerOrigin{source.folder(), source.tokenizer()};
    result_.job.set_weights_from(source.folder().string());
  }

  void record_origin() {
    proto::Origin& origin = *result_.job.mutable_started_from();
    if (result_.is_branch) {
      *origin.mutable_branch() = describe_ancestor(*result_.source, config_.run().branch_from());
    } else if (result_.source) {
      *origin.mutable_model() = describe_ancestor(*result_.source, config_.model().from());
    }
    const std::string start =
        proto::to_json(origin) + proto::to_json(config_) + result_.job.train_fingerprint();
    origin.set_run_id(to_hexadecimal(checksum_of(start)));
  }

  // No more of the data's keys than it takes to know the vocabulary.
  proto::DataConfig data_for_vocab() const {
    proto::DataConfig data;
    if (config_.model().has_vocab() || tokenizer_origin_) return data;
    if (config_.data().has_tokenizer()) {
      data.set_tokenizer(config_.data().tokenizer());
      return data;
    }
    try {
      if (config_.data().train().empty()) throw InputError("there is no data");
      list_files(config_.data());
      return config_.data();
    } catch (const InputError& fault) {
      throw InputError("the vocabulary is unknown, as {}; set model.vocab or data.tokenizer", fault.what());
    }
  }

  void choose_tokenizer() {
    if (resumed_) {
      tokenizer_origin_ = TokenizerOrigin{result_.job.resume_from(), resumed_->tokenizer(),
                                          resumed_->config().data().tokenizer()};
    }
    proto::Config config = config_;
    if (!reads_data_) *config.mutable_data() = data_for_vocab();
    tokenizer_ = TokenizerChoice(config, tokenizer_origin_);
    result_.tokenizer_files = tokenizer_.files();
    result_.notes.insert(result_.notes.end(), tokenizer_.notes().begin(), tokenizer_.notes().end());
  }

  void choose_model() {
    proto::ModelConfig wanted = loaded_ ? over_loaded(*loaded_, config_.model()) : config_.model();
    if (!config_.data().has_seq_len()) {
      config_.mutable_data()->set_seq_len(
          wanted.has_max_positions() ? std::min(kUsualSeqLen, wanted.max_positions()) : kUsualSeqLen);
    }
    const int seq_len = config_.data().seq_len();
    if (!wanted.has_max_positions())
      wanted.set_max_positions(std::max(seq_len, resumed_ ? resumed_->model().max_positions() : 0));
    if (seq_len > wanted.max_positions()) {
      const bool is_fixed = loaded_ && loaded_->position() == proto::POSITION_LEARNED;
      throw InputError("data.seq_len={} is more than the model's {} positions{}", seq_len,
                       wanted.max_positions(),
                       is_fixed ? ", each of which is learned"
                                : "; to train it on longer sequences, raise model.max_positions");
    }
    if (!reads_data_ && resumed_ && !wanted.has_vocab()) wanted.set_vocab(resumed_->model().vocab());
    if (loaded_ && !resumed_ && !is_vocab_asked_) wanted.set_vocab(tokenizer_.grow_vocab(wanted.vocab()));
    wanted.set_vocab(tokenizer_.fit_vocab(wanted));
    result_.asked_model = wanted;

    const ModelSpec& model = *result_.job.mutable_model() =
        size_model(resumed_ ? with_sizes_of(wanted, resumed_->config().model()) : wanted);
    if (const auto change = loaded_ && !resumed_ ? change_to_loaded(*loaded_, model) : std::nullopt) {
      throw InputError("model.{}={}, but {} has {}; leave the key out", change->key, change->after,
                       config_.model().from(), change->before);
    }
    if (const auto obstacle = tokenizer_.export_obstacle(model))
      result_.notes.push_back("it cannot be exported: " + *obstacle);
    if (loaded_ && model.vocab() > loaded_->vocab()) {
      result_.notes.push_back(
          fmt::format("the vocabulary grows from {} to {}, and new rows start at the mean of the old",
                      loaded_->vocab(), model.vocab()));
    }
    if (loaded_ && !resumed_ && config_.model().rope().factor() > loaded_->rope().factor() &&
        model.max_positions() == loaded_->max_positions()) {
      result_.notes.push_back(
          fmt::format("the context stays at {} positions; for a longer one, raise "
                      "model.max_positions and data.seq_len",
                      model.max_positions()));
    }
    if (loaded_) return;  // its shape is not the user's to choose
    for (std::string& note : sizing_notes(wanted, model)) result_.notes.push_back(std::move(note));
  }

  void fill_config() {
    ModelSpec model = result_.job.model();
    const proto::ModelConfig& asked = config_.model();
    if (asked.has_from()) model.set_from(asked.from());
    if (asked.has_params()) model.set_params(asked.params());
    if (asked.has_aspect_ratio()) model.set_aspect_ratio(asked.aspect_ratio());
    proto::fill_defaults(config_);
    if (!config_.checkpoint().has_keep()) config_.mutable_checkpoint()->set_keep(kUsualKeep);
    config_.mutable_data()->set_every_file(config_.data().every_file());
    *config_.mutable_model() = model;
    if (const auto& rate = config_.optimizer();
        rate.has_min_lr() && rate.schedule() == proto::RATE_SCHEDULE_CONSTANT)
      result_.notes.emplace_back("optimizer.min_lr has no effect, as the schedule is constant");
    fill_learning_rate_keys(config_);
    const int steps = config_.train().steps();
    result_.job.set_last_step(config_.run().has_stop_after() ? std::min(steps, config_.run().stop_after())
                                                             : steps);
    *result_.job.mutable_config() = config_;
    tokenizer_.describe_in(result_.job);
    choose_eval_samples(result_.job, resumed_ ? &*resumed_ : nullptr);
  }

  void open_data(const TextWork& work) {
    proto::Job& job = result_.job;
    append(result_.notes, check_document_marks(job));
    result_.text = std::make_shared<TextStore>(config_, work);
    const Dataset dataset = result_.text->open(tokenizer_, job);
    append(result_.notes, result_.text->notes());
    append(result_.notes, check_dataset(dataset, job));

    const DataIdentity identity = identify(dataset.training);
    job.set_train_tokens(dataset.training.tokens());
    job.set_train_fingerprint(identity.fingerprint);
    job.mutable_train_sources()->Add(identity.sources.begin(), identity.sources.end());
    job.set_validation_tokens(dataset.validation.tokens());
    job.set_validation_samples(Samples(dataset.validation, validation_rules(job)).count());
    digest_training_data(dataset.training_files, job, work.check_stop);
    largest_id_ = dataset.largest_id;
    if (resumed_) request_.data_match = match_data(*resumed_, dataset.training, job);
  }

  void go_on_from(const proto::Manifest& manifest) {
    proto::Job& job = result_.job;
    request_.has_other_tokenizer = tokenizer_.has_changed();
    result_.stored_layout = manifest.config().parallel();
    for (std::string& note : apply_resume_rules(manifest, request_, job))
      result_.notes.push_back(std::move(note));
    if (!result_.is_branch) return;
    if (reads_data_ && job.start().step() >= job.last_step()) {
      throw InputError(
          "run.branch_from={} is at step {}, and a branch counts on from there; set {} beyond it",
          config_.run().branch_from(), job.start().step(),
          job.start().step() < config_.train().steps() ? "run.stop_after" : "train.steps");
    }
    result_.notes.push_back(fmt::format("{} is a new branch of {}", config_.run().dir(), job.resume_from()));
  }

  // A checkpoint that is older than a rewind does not know of it.
  void find_skips() {
    proto::Job& job = result_.job;
    const auto run = result_.is_branch ? run_holding(job.resume_from()) : RunFolder(config_.run().dir());
    if (run) apply_skips(*run, job);
    for (const proto::SkippedSamples& skipped : job.start().skipped_samples()) {
      if (skipped.end() <= job.start().samples()) continue;
      result_.notes.push_back(fmt::format("samples {} to {} will be left out, as a rewind asked",
                                          skipped.begin(), skipped.end() - 1));
    }
  }

  proto::Config config_;
  bool reads_data_;
  bool is_vocab_asked_;
  int32_t largest_id_ = 0;
  ResumeRequest request_;
  std::optional<proto::Manifest> resumed_;
  std::optional<ModelSpec> loaded_;  // model.from's
  std::optional<TokenizerOrigin> tokenizer_origin_;
  TokenizerChoice tokenizer_;
  RunSetup result_;
};

}  // namespace

void choose_run_folder(proto::Config& config, const fs::path& config_path) {
  if (!config.run().has_dir()) config.mutable_run()->set_dir(("runs" / config_path.stem()).string());
  refuse_inside_data(config, "run.dir", config.run().dir());
  if (config.data().has_prepared_dir())
    refuse_inside_data(config, "data.prepared_dir", config.data().prepared_dir());
}

RunSetup set_up_run(proto::Config config, const fs::path& config_path, TextWork work) {
  choose_run_folder(config, config_path);
  Setup setup(config, work);
  const std::optional<int32_t> vocab = setup.vocab_for_data();
  if (!vocab) return std::move(setup).result();
  config.mutable_model()->set_vocab(*vocab);
  std::move(setup).result().text->keep();
  return Setup(config, std::move(work)).result();
}

RunSetup set_up_plan(proto::Config config, const fs::path& config_path) {
  choose_run_folder(config, config_path);
  return Setup(config, std::nullopt).result();
}

void plan_run(RunSetup& setup, const proto::Cluster& cluster) {
  plan_job(setup.job, cluster, Purpose::train);
  plan_evaluations(setup.job);
  if (setup.stored_layout) {
    for (std::string& note : layout_changes(*setup.stored_layout, setup.job.config().parallel()))
      setup.notes.push_back(std::move(note));
  }
  for (const std::string& note : hardware_notes(setup.job, cluster)) setup.notes.push_back(note);
}

}  // namespace kerf
