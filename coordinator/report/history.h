#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "coordinator/report/curve.h"
#include "core/file.h"
#include "proto/report.pb.h"

namespace kerf {

// What a report shows of metrics.jsonl. Its size does not grow with the steps.
struct History {
  static constexpr std::array<std::string_view, 10> kCurves{
      "loss",       "val_loss", "grad_norm",           "lr",          "tokens_per_second",
      "peak_share", "log_z",    "max_attention_logit", "expert_load", "unused_experts"};

  std::array<Curve, kCurves.size()> curves;
  // By the end of each step: the tokens since the run began, and the time in steps since its first row.
  Curve tokens;
  Curve elapsed;
  // These have a point on each step that was so.
  Curve skipped;
  Curve spikes;
  Curve not_finite;
  Curve collapses;

  // Of the last step.
  struct Router {
    std::optional<double> layer, load, unused, collapsed;
  };
  std::vector<Router> routers;

  int64_t steps = 0;
  int64_t first_step = 0;
  int64_t last_step = 0;
  double seconds = 0;
  double step_tokens = 0;  // of these steps alone
  double peak_bytes = 0;
  proto::Account account;  // summed over the steps that have one
  int64_t accounted_steps = 0;

  int64_t unusable_lines = 0;  // no row, or one whose step is not after the last
};

// Streams the file, which a job may be writing. Unknown fields are ignored, and so is a last line that has no
// end.
History read_history(const fs::path& metrics);

}  // namespace kerf
