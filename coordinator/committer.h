#pragma once

#include <future>
#include <optional>
#include <string>

#include "checkpoint/run_folder.h"
#include "checkpoint/tokenizer_files.h"
#include "coordinator/retention.h"
#include "coordinator/watch/log.h"
#include "coordinator/watch/metrics_file.h"
#include "parallel/pulse.h"
#include "proto/plan.pb.h"
#include "proto/report.pb.h"

namespace kerf {

// Turns the ranks' files into a checkpoint, and prunes the old ones. It works on a thread of its own, as
// syncing and removing can take as long as the writing did.
class Committer {
 public:
  Committer(const proto::Job& job, const TokenizerFiles& tokenizer_files, const RunFolder& folder,
            const MetricsFile& metrics, const Log& log, const LossHistory& losses, Pulse& pulse)
      : job_(job),
        tokenizer_files_(tokenizer_files),
        folder_(folder),
        metrics_(metrics),
        log_(log),
        pulse_(pulse),
        retention_(folder, job.config().checkpoint(), losses) {}

  // Under LoRA, before the first save: writes the frozen weights, or takes them from the checkpoint that the
  // job resumes. And after the last.
  void store_base(const std::optional<proto::Manifest>& resumed);
  void release_base() const;

  // A save that has failed, or whose commit does, is logged and removed.
  void start(proto::SaveReport save, std::string accounts);
  // These wait for the latest. The second returns why it failed, if it did.
  void wait() const;
  std::optional<std::string> finish();

 private:
  void commit(const proto::SaveReport& save) const;
  std::optional<std::string> conclude(const proto::SaveReport& save, const std::string& accounts);

  const proto::Job& job_;
  const TokenizerFiles& tokenizer_files_;
  const RunFolder& folder_;
  const MetricsFile& metrics_;
  const Log& log_;
  Pulse& pulse_;
  Retention retention_;
  std::optional<std::string> base_checksum_;
  std::future<std::optional<std::string>> failure_;
};

}  // namespace kerf
