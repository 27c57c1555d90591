#include "coordinator/setup/data_checks.h"

#include <algorithm>

#include "core/error.h"
#include "core/units.h"
#include "data/token_file.h"

namespace kerf {
namespace {

InputError too_little(const std::string& what, int64_t tokens, int64_t seq_len) {
  return InputError("{} has {}, but one sample of data.seq_len={} takes {}", what, counted(tokens, "token"),
                    seq_len, seq_len + 1);
}

void require_samples(const Mixture& mixture, const DataSources& sources, const std::string& what,
                     int64_t seq_len) {
  for (int i = 0; i < std::ssize(mixture.sources); ++i) {
    const Corpus& corpus = mixture.sources[i];
    if (sources.empty() || mixture.weights[i] == 0 || corpus.samples(seq_len) > 0) continue;
    throw too_little(mixture.is_blend() ? fmt::format("{} of {}", sources[i].path(), what) : what,
                     corpus.size(), seq_len);
  }
}

std::optional<DataFile> first_that_needs_a_mark(const proto::Job& job) {
  if (!job.config().data().mask_documents()) return std::nullopt;
  for (const DataFile& file : list_files(job.config().data())) {
    if (file.holds_tokens() && file.format != proto::DATA_FORMAT_MEGATRON) return file;
  }
  return std::nullopt;
}

}  // namespace

std::vector<std::string> check_dataset(const Dataset& dataset, const proto::Job& job) {
  const proto::DataConfig& data = job.config().data();
  const bool is_split = data.validation_split() > 0;
  if (is_split && dataset.validation.has_examples() && dataset.training.tokens() == 0) {
    throw InputError(
        "the examples fill so few samples that data.validation_split leaves none to train on; set it to 0, "
        "or lower data.seq_len={}",
        data.seq_len());
  }
  require_samples(dataset.training, data.train(),
                  is_split ? "data.train, less what is held out," : "data.train", data.seq_len());
  require_samples(dataset.validation, data.validation(), "data.validation", data.seq_len());
  if (!is_split) return {};

  std::vector<std::string> absent;
  int64_t longest = 0;
  for (int i = 0; i < std::ssize(dataset.validation.sources); ++i) {
    if (dataset.training.weights[i] == 0) continue;
    longest = std::max(longest, dataset.validation.sources[i].size());
    if (dataset.validation.weights[i] == 0) absent.push_back(data.train(i).path());
  }
  if (longest <= data.seq_len())
    throw too_little(fmt::format("what data.validation_split={} holds out", data.validation_split()), longest,
                     data.seq_len());
  if (absent.empty()) return {};
  return {fmt::format("validation leaves out {}, such as {}: less than a sample of each is held out",
                      counted(std::ssize(absent), "source"), absent.front())};
}

std::vector<std::string> check_document_marks(const proto::Job& job) {
  constexpr int64_t kTokensLookedAt = 1 << 20;
  const std::optional<DataFile> file = first_that_needs_a_mark(job);
  if (!file) return {};
  if (!job.has_end_of_document()) {
    throw InputError(
        "{} does not list its documents, so data.mask_documents needs the id that parts them; set data.eod",
        file->path.string());
  }
  const std::unique_ptr<TokenSource> tokens = open_token_file(*file);
  std::vector<int64_t> ids(std::min(kTokensLookedAt, tokens->size()));
  tokens->read(0, ids);
  if (std::ranges::count(ids, job.end_of_document()) > 0) return {};
  return {fmt::format("the id {} is to part documents, but the first {} tokens of {} lack it; check data.eod",
                      job.end_of_document(), format_count(std::ssize(ids)), file->path.string())};
}

}  // namespace kerf
