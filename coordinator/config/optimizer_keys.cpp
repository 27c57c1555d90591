#include "coordinator/config/optimizer_keys.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/range.h"
#include "proto/fields.h"

namespace kerf {

void fill_optimizer_keys(proto::Config& config) {
  proto::OptimizerConfig& optimizer = *config.mutable_optimizer();
  if (optimizer.kind() == proto::OPTIMIZER_KIND_MUON) {
    if (!optimizer.has_momentum()) optimizer.set_momentum(0.95);
  } else if (optimizer.has_momentum()) {
    throw InputError(
        "optimizer.momentum is for optimizer.kind=muon, and AdamW has optimizer.beta1 for that; remove the "
        "key, or add optimizer.momentum=null");
  }

  const auto word = [](proto::RateSchedule schedule) {
    return proto::word_for(proto::RateSchedule_descriptor()->FindValueByNumber(schedule));
  };
  const auto needs_default = [&](const char* key, bool is_set, proto::RateSchedule reader) {
    if (!is_set || optimizer.schedule() == reader) return !is_set && optimizer.schedule() == reader;
    throw InputError(
        "optimizer.{0} is for optimizer.schedule={1}, and the schedule is {2}; remove the key, or "
        "add optimizer.{0}=null",
        key, word(reader), word(optimizer.schedule()));
  };
  const int steps = config.train().steps();
  // 0.07 x 100 is a little above 7.
  if (optimizer.has_warmup_ratio())
    optimizer.set_warmup_steps(static_cast<int>(std::ceil(optimizer.warmup_ratio() * steps * (1 - 1e-12))));
  if (needs_default("decay_steps", optimizer.has_decay_steps(), proto::RATE_SCHEDULE_WSD))
    optimizer.set_decay_steps(std::max(1, steps / 5));
  if (needs_default("drop_every", optimizer.has_drop_every(), proto::RATE_SCHEDULE_STEP))
    optimizer.set_drop_every(static_cast<int>(ceil_div(steps, 3)));
  if (needs_default("drop_factor", optimizer.has_drop_factor(), proto::RATE_SCHEDULE_STEP))
    optimizer.set_drop_factor(0.316);

  if (optimizer.schedule() == proto::RATE_SCHEDULE_CONSTANT) return;
  if (!optimizer.has_min_lr()) optimizer.set_min_lr(optimizer.lr() / 10);
  if (optimizer.min_lr() > optimizer.lr())
    throw InputError("optimizer.min_lr={} is above optimizer.lr={}", optimizer.min_lr(), optimizer.lr());
}

}  // namespace kerf
