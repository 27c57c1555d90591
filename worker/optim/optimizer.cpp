#include "worker/optim/optimizer.h"

namespace kerf {

Optimizer::Optimizer(const proto::OptimizerConfig& config, Device& device, const ParameterStore& store,
                     std::span<const Holding> owned)
    : config_(config), device_(device), store_(store), owned_(owned) {
  const Bucket* before = nullptr;
  for (const Bucket& bucket : store.layout().buckets()) {
    if (bucket.update == UpdateRule::frozen) continue;
    const bool is_alike = before != nullptr && before->update == bucket.update &&
                          before->has_weight_decay == bucket.has_weight_decay &&
                          before->is_sharded == bucket.is_sharded;
    if (!is_alike || bucket.is_sharded) sweeps_.push_back({&bucket, bucket.own_elements()});
    sweeps_.back().elements.end = bucket.own_elements().end;
    if (bucket.is_sharded && !store.layout().shards_weights())
      (is_alike ? sharded_.back() : sharded_.emplace_back(bucket.elements())).end = bucket.elements().end;
    before = &bucket;
  }
  std::erase_if(sweeps_, [](const Sweep& sweep) { return sweep.elements.empty(); });
}

void Optimizer::add_squares(const Tensor& total) const {
  for (const Holding& holding : owned_)
    device_.add_squares(store_.part(store_.all_gradients(), holding), total);
}

void Optimizer::apply(const UpdateStep& step, const Bucket& bucket, const UpdateTensors& tensors) const {
  const auto& [weight, first_moment, second_moment] = tensors.states;
  switch (bucket.update) {
    case UpdateRule::adamw:
      return device_.update({.weight = weight,
                             .gradient = tensors.gradient,
                             .first_moment = first_moment,
                             .second_moment = second_moment,
                             .gradient_squares = step.gradient_squares,
                             .clip = config_.clip(),
                             .lr = step.learning_rate,
                             .beta1 = config_.beta1(),
                             .beta2 = config_.beta2(),
                             .eps = config_.eps(),
                             .weight_decay = bucket.has_weight_decay ? config_.weight_decay() : 0,
                             .step = step.number,
                             .compute_copy = tensors.compute_copy});
    case UpdateRule::muon:
      return device_.descend({weight, tensors.gradient, step.gradient_squares, step.learning_rate,
                              config_.weight_decay(), tensors.compute_copy});
    case UpdateRule::balance:
    case UpdateRule::frozen: return;
  }
}

UpdateTensors Optimizer::tensors_of(const Sweep& sweep) const {
  const auto& [first, elements] = sweep;
  const Range held = store_.layout().held_elements(*first, elements);
  UpdateTensors tensors{.gradient = store_.all_gradients().col_slice(held)};
  for (const State state : states_of(first->update))
    tensors.states.at(static_cast<size_t>(state)) = store_.state(state, *first, elements);
  if (store_.compute_copy()) tensors.compute_copy = store_.compute_copy().col_slice(held);
  return tensors;
}

void Optimizer::take_momentum(const UpdateStep& step) const {
  for (const Sweep& sweep : sweeps_) {
    if (sweep.first->update != UpdateRule::muon) continue;
    const UpdateTensors tensors = tensors_of(sweep);
    device_.take_momentum({tensors.gradient, tensors.states[static_cast<size_t>(State::first_moment)],
                           step.gradient_squares, config_.clip(), config_.momentum()});
  }
}

void Optimizer::update(const UpdateStep& step) const {
  for (const Sweep& sweep : sweeps_) apply(step, *sweep.first, tensors_of(sweep));
  for (const Range elements : sharded_) device_.zero(store_.all_gradients().col_slice(elements));
}

}  // namespace kerf
