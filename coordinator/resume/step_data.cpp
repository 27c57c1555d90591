#include "coordinator/resume/step_data.h"

#include <algorithm>

#include "checkpoint/tokenizer_files.h"
#include "coordinator/resume/data_cursors.h"

namespace kerf {
namespace {

std::unique_ptr<Tokenizer> find_tokenizer(const RunFolder& run, proto::DataCursor& cursor) {
  if (cursor.tokenizer().kind() == ByteTokenizer::kName) return std::make_unique<ByteTokenizer>();
  if (!fs::exists(cursor.tokenizer_path()))
    cursor.set_tokenizer_path(run.newest_checkpoint().value_or(run.root()));
  if (!cursor.tokenizer().has_kind() || !TokenizerFiles(cursor.tokenizer_path()).has_vocabulary())
    return nullptr;
  try {
    return open_tokenizer(cursor.tokenizer_path(), cursor.tokenizer());
  } catch (const UnsupportedTokenizer&) {
    return nullptr;
  }
}

// From the run's prepared tokens while they last, since encoding a corpus again may take hours.
Dataset open_data_of(proto::DataCursor& cursor, const Tokenizer* tokenizer, bool has_moved) {
  const auto is_there = [](const std::string& prefix) { return fs::exists(prefix + ".idx"); };
  if (has_moved || !std::ranges::all_of(cursor.prepared(), is_there)) cursor.clear_prepared();
  const ByteTokenizer stand_in;
  return open_training_data(
      cursor.config().data(),
      cursor.prepared().empty()
          ? text_in_memory(encoding_of(cursor, tokenizer != nullptr ? *tokenizer : stand_in))
          : text_prepared_as(cursor.prepared()),
      cursor.tokenizer().start());
}

bool is_data_of(const proto::DataCursor& cursor, const Dataset& dataset) {
  if (dataset.training.tokens() != cursor.train_tokens()) return false;
  if (cursor.has_train_fingerprint() && identify(dataset.training).fingerprint != cursor.train_fingerprint())
    return false;
  if (!cursor.has_train_digest()) return true;
  auto known = cursor.file_digests();
  return digest_training_data(dataset.training_files, known, [] {}) == cursor.train_digest();
}

}  // namespace

StepData open_step_data(const RunFolder& run, int step, const proto::DataConfig& moved) {
  if (step < 1 || step > kMostSteps) throw InputError("--step {} must be from 1 to {}", step, kMostSteps);
  StepData found{cursor_of_step(run, step)};
  proto::DataConfig& data = *found.cursor.mutable_config()->mutable_data();
  if (!moved.train().empty()) *data.mutable_train() = moved.train();
  if (!moved.validation().empty()) *data.mutable_validation() = moved.validation();
  found.tokenizer = find_tokenizer(run, found.cursor);
  try {
    found.dataset = open_data_of(found.cursor, found.tokenizer.get(), !moved.train().empty());
  } catch (const InputError& fault) {
    if (!moved.train().empty()) throw;
    throw InputError("{}; go to the folder where the run was launched, or add data.train=PATH", fault.what());
  }
  if (!is_data_of(found.cursor, found.dataset)) {
    throw InputError("{} no longer holds the data of step {}; if that is elsewhere now, add data.train=PATH",
                     data.train().empty() ? "data.train" : data.train(0).path(), step);
  }
  return found;
}

}  // namespace kerf
