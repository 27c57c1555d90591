#include "data/cursor.h"

namespace kerf {
namespace {

// `run` is a job or a manifest.
proto::DataCursor cursor_from(const auto& run, const proto::Progress& start) {
  proto::DataCursor cursor;
  proto::Config& config = *cursor.mutable_config();
  *config.mutable_data() = run.config().data();
  config.mutable_train()->set_batch(run.config().train().batch());
  config.mutable_train()->set_seed(run.config().train().seed());
  if (run.config().train().has_ramp_steps()) {
    config.mutable_train()->set_first_batch(run.config().train().first_batch());
    config.mutable_train()->set_ramp_steps(run.config().train().ramp_steps());
  }
  *cursor.mutable_start() = start;
  cursor.mutable_start()->clear_tokens();
  cursor.mutable_start()->clear_skipped_steps();
  cursor.mutable_start()->clear_skipped_in_a_row();
  cursor.set_train_tokens(run.train_tokens());
  if (run.has_train_fingerprint()) cursor.set_train_fingerprint(run.train_fingerprint());
  *cursor.mutable_tokenizer() = run.tokenizer();
  return cursor;
}

}  // namespace

proto::DataCursor cursor_of(const proto::Job& job) {
  proto::DataCursor cursor = cursor_from(job, job.start());
  if (job.has_train_digest()) cursor.set_train_digest(job.train_digest());
  *cursor.mutable_file_digests() = job.file_digests();
  if (job.has_tokenizer_path()) cursor.set_tokenizer_path(job.tokenizer_path());
  if (job.has_end_of_document()) cursor.set_end_of_document(job.end_of_document());
  if (job.has_chat_template()) *cursor.mutable_chat_template() = job.chat_template();
  *cursor.mutable_prepared() = job.prepared();
  return cursor;
}

proto::DataCursor cursor_at(const proto::Manifest& manifest) {
  return cursor_from(manifest, manifest.progress());
}

Range next_samples(const proto::Progress& progress, int batch) {
  Range samples = Range{0, batch}.shifted(progress.samples());
  for (const proto::SkippedSamples& skipped : progress.skipped_samples()) {
    if (!intersect(samples, {skipped.begin(), skipped.end()}).empty())
      samples = Range{0, batch}.shifted(skipped.end());
  }
  return samples;
}

}  // namespace kerf
