#pragma once

#include <functional>
#include <mutex>
#include <string>

#include "coordinator/watch/backlog.h"
#include "core/file.h"
#include "proto/report.pb.h"

namespace kerf {

// metrics.jsonl: one object a step, each step once. Any thread may use it.
class MetricsFile {
 public:
  // Drops the rows after `last_kept_step`, which a resumed run will make again, and any half-written one.
  // `on_loss` gets the step and the loss of each that stays.
  MetricsFile(const fs::path& path, int last_kept_step, const std::function<void(int, double)>& on_loss = {});

  // It does not wait for the disk. While that is full, rows stay in memory.
  void append(const proto::StepReport& row) const;
  // Throws unless every row so far is on disk.
  void sync() const;

 private:
  void write_waiting() const;

  File file_;
  mutable std::mutex mutex_;
  mutable std::string waiting_;
  mutable int64_t written_ = 0;
  mutable Backlog backlog_;
};

}  // namespace kerf
