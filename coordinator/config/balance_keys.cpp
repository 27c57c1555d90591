#include "coordinator/config/balance_keys.h"

#include "core/error.h"
#include "model/lora.h"

namespace kerf {

void fill_balance_keys(const ModelSpec& model, proto::TrainConfig& train) {
  const bool trains_routers = !has_adapter(model);
  if (train.balance_loss() > 0 && model.experts() == 0)
    throw InputError("train.balance_loss={} has no effect without model.experts; leave it out",
                     train.balance_loss());
  if (train.balance_rate() > 0 && !(model.choice_bias() && trains_routers)) {
    throw InputError("train.balance_rate={} has no effect {}; leave it out", train.balance_rate(),
                     model.choice_bias() ? "under model.lora, which freezes the choice bias"
                                         : "without model.choice_bias=true");
  }
  // The last two are DeepSeek-V3's.
  constexpr double kUsualLoss = 0.01;
  constexpr double kLossBesideABias = 1e-4;
  constexpr double kUsualRate = 1e-3;
  if (model.experts() > 0 && !train.has_balance_loss())
    train.set_balance_loss(trains_routers ? (model.choice_bias() ? kLossBesideABias : kUsualLoss) : 0);
  if (model.choice_bias() && !train.has_balance_rate())
    train.set_balance_rate(trains_routers ? kUsualRate : 0);
}

}  // namespace kerf
