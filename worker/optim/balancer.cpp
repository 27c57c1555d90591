#include "worker/optim/balancer.h"

#include <algorithm>
#include <numeric>

#include "model/feed_forward.h"
#include "worker/backend/floats.h"

namespace kerf {
namespace {

double mean_load(std::span<const float> loads) {
  return std::accumulate(loads.begin(), loads.end(), 0.0) / static_cast<double>(loads.size());
}

void report_router(int layer, std::span<const float> loads, int per_token, proto::StepReport& row) {
  constexpr double kStarvedShare = 0.1;
  constexpr double kLeastMeanLoad = 8;  // below which chance alone starves many
  const double mean = mean_load(loads);
  const int64_t starved =
      std::ranges::count_if(loads, [&](float load) { return load < kStarvedShare * mean; });
  proto::RouterReport& router = *row.add_routers();
  router.set_layer(layer);
  router.set_load(mean > 0 ? std::ranges::max(loads) / mean : 1);
  router.set_unused(std::ranges::count(loads, 0.0F));
  if (mean >= kLeastMeanLoad && 2 * starved > std::ssize(loads) - per_token) router.set_collapsed(true);
  row.set_expert_load(std::max(row.expert_load(), router.load()));
  row.set_unused_experts(row.unused_experts() + router.unused());
  if (router.collapsed()) row.set_collapsed(true);
}

}  // namespace

Balancer::Balancer(const proto::Job& job, Device& device)
    : model_(job.model()),
      rate_(static_cast<float>(job.config().train().balance_rate())),
      device_(device),
      memory_(device.allocate(size_of(DType::float32) * model_.layers() * model_.experts())),
      loads_(Tensor::dense(memory_.get(), DType::float32, model_.layers(), model_.experts())) {}

void Balancer::add_up(const Runtime& runtime) const {
  if (loads_)
    runtime.transport.wait(runtime.transport.start_all_reduce(runtime.groups.everyone(), loads_, loads_));
}

void Balancer::finish(const ParameterStore& store, proto::StepReport& row) const {
  if (!loads_) return;
  std::vector<float> all(loads_.size());
  download_floats(device_, loads_, all);
  for (int layer = 0; layer < model_.layers(); ++layer) {
    if (!has_experts(model_, layer)) continue;
    const auto loads = std::span(all).subspan(layer * loads_.cols, loads_.cols);
    report_router(layer, loads, model_.experts_per_token(), row);
    if (rate_ > 0 && !row.skipped()) move_choice_bias(store, layer, loads);
  }
  device_.zero(loads_);
}

// The moves take the loads' place on the device.
void Balancer::move_choice_bias(const ParameterStore& store, int layer, std::span<const float> loads) const {
  const std::vector<Parameter>& held = store.parameters();
  const auto parameter = std::ranges::find(held, choice_bias_name(layer), &Parameter::name);
  if (parameter == held.end()) return;  // another stage has it
  const double mean = mean_load(loads);
  std::vector<float> signs(loads.size());
  std::ranges::transform(loads, signs.begin(),
                         [&](float load) { return load < mean ? 1.0F : (load > mean ? -1.0F : 0.0F); });
  const Tensor moves = loads_.row_slice({layer, layer + 1});
  const Tensor bias =
      Tensor::dense(store.compute_weights(parameter - held.begin()).data, DType::float32, 1, moves.cols);
  upload_floats(device_, signs, moves);
  add_on(device_, bias, rate_, moves, bias);
}

}  // namespace kerf
