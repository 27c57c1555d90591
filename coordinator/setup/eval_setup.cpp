#include "coordinator/setup/eval_setup.h"

#include <algorithm>

#include "checkpoint/stored_model.h"
#include "coordinator/config/reader.h"
#include "coordinator/display/table.h"
#include "coordinator/planner/planner.h"
#include "coordinator/setup/backend_choice.h"
#include "coordinator/setup/cores.h"
#include "coordinator/setup/data_checks.h"
#include "coordinator/setup/text_store.h"
#include "coordinator/setup/tokenizer_choice.h"
#include "core/units.h"
#include "proto/fields.h"

namespace kerf {
namespace {

// Samples a round: several micro-batches for each rank, and never so few that a layout is ruled out.
int default_batch(const proto::Config& config, int64_t samples, int64_t ranks) {
  constexpr int64_t kTokensARank = 1 << 16;
  constexpr int64_t kLargestBatch = 1 << 24;
  const int64_t each =
      std::max<int64_t>(ceil_div(kTokensARank, config.data().seq_len()), config.parallel().micro_batch());
  return static_cast<int>(std::max(ranks, std::min({samples, ranks * each, kLargestBatch})));
}

void mask_as_trained(const proto::DataConfig& trained, proto::DataConfig& data) {
  if (!data.has_mask_documents()) data.set_mask_documents(trained.mask_documents());
  // A named end parts documents in every kind of file.
  if (data.mask_documents() && trained.has_eod() && !data.has_eod() && !data.has_tokenizer())
    data.set_eod(trained.eod());
}

// There is no run folder to keep raw text's tokens in.
Dataset open_eval_data(const TokenizerChoice& tokenizer, int threads, EvalSetup& setup) {
  const proto::DataConfig& data = setup.job.config().data();
  if (!data.has_prepared_dir()) {
    Encoding encoding = encoding_of(cursor_of(setup.job), tokenizer.for_text(), threads);
    encoding.examples.vocab = setup.job.model().vocab();
    return open_dataset(data, text_in_memory(encoding, &setup.notes), setup.job.tokenizer().start());
  }
  TextStore store(setup.job.config(), {threads});
  Dataset dataset = store.open(tokenizer, setup.job);
  append(setup.notes, store.notes());
  return dataset;
}

}  // namespace

std::vector<std::string> eval_keys() {
  return {"parallel.*",
          "train.device",
          "train.dtype",
          "train.exact",
          "train.instruction_set",
          "train.threads",
          "train.batch",
          "data.tokenizer",
          "data.eod",
          "data.format",
          "data.field",
          "data.skip_bad_lines",
          "data.mask_documents",
          "data.prepared_dir",
          "data.bos",
          "data.every_file",
          "data.pack",
          "data.chat_template",
          "run.hang_timeout"};
}

proto::Config eval_config(const std::string& model, const std::string& data, int seq_len,
                          std::span<const std::string> overrides) {
  proto::Config config = read_overrides("eval", overrides, eval_keys());
  if (seq_len < 1) throw InputError("--seq-len {} must be at least 1", seq_len);
  config.mutable_model()->set_from(model);
  config.mutable_data()->add_validation()->set_path(data);
  config.mutable_data()->set_seq_len(seq_len);
  return config;
}

EvalSetup set_up_eval(const proto::Config& asked, const proto::Cluster& cluster) {
  BackendChoice backend = choose_backend(asked, cluster);
  choose_instruction_set(backend.config, cluster);
  const std::shared_ptr<StoredModel> source = open_model(asked.model().from());
  if (const proto::Manifest* manifest = source->manifest())
    mask_as_trained(manifest->config().data(), *backend.config.mutable_data());
  const int seq_len = asked.data().seq_len();
  if (seq_len > source->model().max_positions()) {
    throw InputError("--seq-len {} is more than the {} positions of {}", seq_len,
                     source->model().max_positions(), source->folder().string());
  }
  const TokenizerChoice tokenizer(backend.config, TokenizerOrigin{source->folder(), source->tokenizer()});
  EvalSetup setup{.source = source, .device = backend.explanation, .notes = tokenizer.notes()};
  proto::Job& job = setup.job;
  *job.mutable_model() = source->model();
  job.mutable_model()->set_vocab(tokenizer.fit_vocab(source->model()));
  job.set_weights_from(source->folder().string());

  proto::Config& config = *job.mutable_config() = backend.config;
  tokenizer.describe_in(job);
  append(setup.notes, check_document_marks(job));

  const Corpus corpus =
      open_eval_data(tokenizer, threads_of_coordinator(cluster), setup).validation.sources.front();
  if (corpus.samples(seq_len) == 0) {
    throw InputError("{} has {}, but one sample of --seq-len {} takes {}", asked.data().validation(0).path(),
                     counted(corpus.size(), "token"), seq_len, int64_t{seq_len} + 1);
  }
  job.set_validation_tokens(corpus.size());

  if (!config.train().has_batch()) {
    config.mutable_train()->set_batch(default_batch(config, corpus.samples(seq_len), cluster.ranks_size()));
  }
  proto::fill_defaults(config);
  *job.mutable_plan() = make_plan(config, job.model(), cluster, Purpose::evaluate);
  return setup;
}

}  // namespace kerf
