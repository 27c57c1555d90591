#pragma once

#include <optional>
#include <string>

#include "coordinator/display/table.h"
#include "coordinator/watch/log.h"
#include "coordinator/watch/router_lines.h"
#include "core/stopwatch.h"
#include "data/batch_ramp.h"
#include "proto/plan.pb.h"
#include "proto/report.pb.h"

namespace kerf {

// What the log says of a launch's steps, one by one and at the end. Its clock starts when it is made.
class StepLines {
 public:
  explicit StepLines(const proto::Job& job)
      : job_(job),
        routers_(job),
        samples_left_(samples_in(job.config().train(), {job.start().step() + 1, job.last_step() + 1})) {}

  // The step's line if it is due, and those of its events. `usual_loss` comes with a spike.
  Lines add(const proto::StepReport& row, std::optional<double> usual_loss, double eval_seconds);
  Log::Bar bar() const;
  Lines summary(int64_t peak_bytes) const;
  bool is_on_ramp() const { return latest_.step() <= job_.config().train().ramp_steps(); }
  double seconds() const { return stopwatch_.seconds(); }

 private:
  int steps_taken() const { return latest_.step() - job_.start().step(); }
  std::string time_left() const;
  std::string step_line() const;

  const proto::Job& job_;
  RouterLines routers_;
  int64_t samples_ = 0;  // of this launch
  int64_t samples_left_;
  Stopwatch stopwatch_;
  proto::StepReport latest_;
  std::optional<proto::StepReport> latest_validated_;
  std::optional<proto::StepReport> best_validated_;
  double first_loss_ = 0;
  double step_seconds_ = 0;     // in all
  double seconds_at_peak_ = 0;  // that the same work would have taken
  double eval_seconds_ = 0;     // in all
  int evaluations_ = 0;
  int spikes_ = 0;  // runs of them
  int skipped_ = 0;
};

}  // namespace kerf
