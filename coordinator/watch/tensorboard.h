#pragma once

#include <optional>

#include "coordinator/watch/backlog.h"
#include "core/file.h"
#include "proto/report.pb.h"

namespace kerf {

// A folder of TensorBoard's event files, one a launch, that between them have each step once. It never waits
// for the disk, and never fails: what cannot be written is left out.
class TensorBoard {
 public:
  // Drops the steps after `last_kept_step`, which a resumed run will take again.
  TensorBoard(fs::path folder, int last_kept_step);

  void append(const proto::StepReport& row);

 private:
  void write(const proto::StepReport& row, double time);

  fs::path folder_;
  std::optional<File> file_;  // for the backlog alone
  Backlog backlog_;
};

}  // namespace kerf
