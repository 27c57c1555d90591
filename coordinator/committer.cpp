#include "coordinator/committer.h"

#include "checkpoint/base_file.h"
#include "checkpoint/changed_models.h"
#include "checkpoint/manifest.h"
#include "checkpoint/removal.h"
#include "coordinator/planner/planner.h"
#include "core/error.h"
#include "core/stopwatch.h"
#include "core/units.h"

namespace kerf {

void Committer::store_base(const std::optional<proto::Manifest>& resumed) {
  const Pulse::Task task(pulse_, "storing the frozen weights");
  if (resumed) {
    link_base(fs::path(job_.resume_from()) / kBaseName, folder_.base());
    base_checksum_ = resumed->base_checksum();
  } else {
    base_checksum_ = write_base(*merge_adapter(reopen_model(job_.weights_from())), folder_.base());
  }
  log_.write(fmt::format(
      "saves   {} of frozen weights {}", format_bytes(static_cast<int64_t>(fs::file_size(folder_.base()))),
      can_link_beside(folder_.base()) ? "once; each checkpoint has a hard link to them"
                                      : "in each checkpoint too, as this file system has no hard links"));
}

void Committer::release_base() const {
  std::error_code next_launch;
  if (base_checksum_) fs::remove(folder_.base(), next_launch);
}

void Committer::commit(const proto::SaveReport& save) const {
  if (save.has_failure()) throw Error("{}", save.failure());
  proto::Manifest manifest = save.shards();
  *manifest.mutable_progress() = save.progress();
  *manifest.mutable_model() = job_.model();
  *manifest.mutable_tokenizer() = job_.tokenizer();
  manifest.set_train_tokens(job_.train_tokens());
  manifest.set_train_fingerprint(job_.train_fingerprint());
  *manifest.mutable_train_sources() = job_.train_sources();
  if (job_.config().data().mask_documents() && job_.has_end_of_document())
    manifest.set_end_of_document(job_.end_of_document());
  manifest.set_train_digest(job_.train_digest());
  *manifest.mutable_file_digests() = job_.file_digests();
  *manifest.mutable_origin() = job_.started_from();
  if (!job_.config().train().has_eval_samples()) manifest.set_eval_samples(job_.eval_samples());
  record_plan(job_, manifest);

  const fs::path checkpoint = folder_.checkpoint(save.progress().step());
  metrics_.sync();
  tokenizer_files_.write_to_checkpoint(checkpoint);
  if (base_checksum_) {
    manifest.set_base_checksum(*base_checksum_);
    link_base(folder_.base(), checkpoint / kBaseName);
  }
  commit_manifest(checkpoint, std::move(manifest));
}

std::optional<std::string> Committer::conclude(const proto::SaveReport& save, const std::string& accounts) {
  const Pulse::Helper helper(pulse_);
  const Stopwatch stopwatch;
  const fs::path checkpoint = folder_.checkpoint(save.progress().step());
  try {
    commit(save);
  } catch (const std::exception& failure) {
    // Its space is wanted for the next try. What cannot be removed now goes at the next launch.
    try {
      remove_failed_save(folder_, checkpoint);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    }
    log_.write(fmt::format("failed  step {} was not saved: {}. Earlier checkpoints are whole",
                           save.progress().step(), failure.what()));
    return failure.what();
  }
  log_.write(fmt::format("saved   {} in {:.2f} s, of which training waited {:.3f} s", checkpoint.string(),
                         save.seconds() + stopwatch.seconds(), save.stall_seconds()));
  try {
    for (const std::string& line : retention_.prune()) log_.write(line);
    write_atomically(folder_.accounts(), accounts);
  } catch (const std::exception& failure) {
    log_.write(fmt::format("note    after the save: {}", failure.what()));
  }
  return std::nullopt;
}

void Committer::start(proto::SaveReport save, std::string accounts) {
  finish();
  failure_ = std::async(std::launch::async, &Committer::conclude, this, std::move(save), std::move(accounts));
}

void Committer::wait() const {
  const Pulse::Task task(pulse_, "committing a checkpoint");
  if (failure_.valid()) failure_.wait();
}

std::optional<std::string> Committer::finish() {
  wait();
  return failure_.valid() ? failure_.get() : std::nullopt;
}

}  // namespace kerf
