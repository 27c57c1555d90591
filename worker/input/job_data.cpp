#include "worker/input/job_data.h"

#include "core/error.h"

namespace kerf {
namespace {

Dataset open_on_this_rank(const proto::Job& job) {
  const proto::DataConfig& data = job.config().data();
  std::unique_ptr<Tokenizer> tokenizer;
  const OpenText encode_here = [&](const RawText& text) {
    if (text.files.front().examples == ExampleKind::ids)
      return text_in_memory(encoding_of(cursor_of(job), ByteTokenizer()))(text);
    if (!tokenizer) tokenizer = open_tokenizer(job.tokenizer_path(), job.tokenizer());
    return text_in_memory(encoding_of(cursor_of(job), *tokenizer))(text);
  };
  // A replay has no use for validation data.
  const auto open = job.has_validation_tokens() ? open_dataset : open_training_data;
  return open(data, job.prepared().empty() ? encode_here : text_prepared_as(job.prepared()),
              job.tokenizer().start());
}

}  // namespace

JobData open_data(const proto::Job& job) {
  Dataset dataset = open_on_this_rank(job);
  for (const auto& [here, there] :
       {std::pair{dataset.training.tokens(), job.train_tokens()},
        {job.has_validation_tokens() ? dataset.validation.tokens() : 0, job.validation_tokens()}}) {
    if (here == there) continue;
    throw InputError("the data has {} tokens here, but {} on rank 0; all ranks must see the same files", here,
                     there);
  }
  if (job.has_train_fingerprint() && identify(dataset.training).fingerprint != job.train_fingerprint())
    throw InputError(
        "the training data has other tokens here than on rank 0; all ranks must see the same files");
  return {Samples(std::move(dataset.training), training_rules(cursor_of(job), job.model().vocab())),
          Samples(std::move(dataset.validation), validation_rules(job))};
}

}  // namespace kerf
