#include "worker/optim/optimizer.h"

#include "worker/runtime/gradient_sums.h"

namespace kerf {

Optimizer::Optimizer(const proto::OptimizerConfig& config, const Runtime& runtime, const Ownership& ownership,
                     const Groups& groups)
    : config_(config),
      runtime_(runtime),
      ownership_(ownership),
      groups_(groups),
      cut_pieces_(holdings_of(ownership.parameters)) {
  std::erase_if(cut_pieces_, [&](const Holding& piece) { return !ownership.sharding.cuts(piece.parameter); });
}

void Optimizer::add_squares(const Tensor& total) const {
  const ParameterStore& store = runtime_.store;
  for (const Holding& holding : ownership_.owned) {
    runtime_.device.add_squares(store.part(store.all_gradients(), holding), total);
  }
}

Ticket Optimizer::update_own_rows(AdamW step, const Holding& piece) const {
  const ParameterStore& store = runtime_.store;
  const Holding own = store.sharding().part_of(piece);
  const Tensor read = store.compute_weights(piece.parameter);
  if (!own.rows.empty()) {
    step.weight = store.state(State::weight, own);
    step.gradient = store.part(store.all_gradients(), own);
    step.first_moment = store.state(State::first_moment, own);
    step.second_moment = store.state(State::second_moment, own);
    step.compute_copy = store.compute_copy() ? read.row_slice(own.rows) : Tensor{};
    runtime_.device.update(step);
  }
  return runtime_.transport.start_all_gather(groups_.data, read.row_slice(own.rows),
                                             read.row_slice(piece.rows),
                                             replica_cuts(piece, store.sharding().replicas));
}

AdamW Optimizer::rule_for(int step, double lr, const Tensor& squares) const {
  return {.gradient_squares = squares,
          .clip = config_.clip(),
          .lr = lr,
          .beta1 = config_.beta1(),
          .beta2 = config_.beta2(),
          .eps = config_.eps(),
          .weight_decay = config_.weight_decay(),
          .step = step};
}

void Optimizer::update(AdamW adamw) {
  const ParameterStore& store = runtime_.store;
  tickets_.clear();
  for (const Holding& piece : cut_pieces_) tickets_.push_back(update_own_rows(adamw, piece));
  // The other replicas' rows still hold this rank's terms.
  if (!cut_pieces_.empty()) runtime_.device.zero(store.all_gradients().col_slice(store.cut_matrices()));

  const auto sweep = [&](Range elements) {
    if (elements.empty()) return;
    adamw.weight = store.all(State::weight).col_slice(elements);
    adamw.gradient = store.all_gradients().col_slice(elements);
    adamw.first_moment = store.all(State::first_moment).col_slice(elements);
    adamw.second_moment = store.all(State::second_moment).col_slice(elements);
    adamw.compute_copy = store.compute_copy() ? store.compute_copy().col_slice(elements) : Tensor{};
    runtime_.device.update(adamw);
  };
  sweep(store.whole_matrices());
  adamw.weight_decay = 0;
  sweep(store.vectors());
  for (const Ticket ticket : tickets_) runtime_.transport.wait(ticket);
}

}  // namespace kerf
