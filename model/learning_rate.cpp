#include "model/learning_rate.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/error.h"

namespace kerf {

double learning_rate(const proto::OptimizerConfig& config, int step, int steps) {
  const int warmup = config.warmup_steps();
  if (step <= warmup) return config.lr() * step / warmup;
  const double span = config.lr() - config.min_lr();
  const auto line_from = [&](int last_at_peak) {
    return step <= last_at_peak ? config.lr()
                                : config.min_lr() + span * (steps - step) / (steps - last_at_peak);
  };
  switch (config.schedule()) {
    case proto::RATE_SCHEDULE_COSINE:
      return config.min_lr() +
             span * (1 + std::cos(std::numbers::pi * (step - warmup) / (steps - warmup))) / 2;
    case proto::RATE_SCHEDULE_CONSTANT: return config.lr();
    case proto::RATE_SCHEDULE_LINEAR: return line_from(warmup);
    case proto::RATE_SCHEDULE_WSD: return line_from(std::max(warmup, steps - config.decay_steps()));
    case proto::RATE_SCHEDULE_STEP: {
      const int drops = (step - 1) / config.drop_every();
      return std::max(config.min_lr(), config.lr() * std::pow(config.drop_factor(), drops));
    }
  }
  throw Error("internal error: a schedule has no formula");
}

}  // namespace kerf
