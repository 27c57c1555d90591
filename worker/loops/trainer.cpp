#include "worker/loops/trainer.h"

#include <cmath>

#include "core/stopwatch.h"
#include "data/cursor.h"
#include "model/learning_rate.h"
#include "worker/state/checksums.h"
#include "worker/state/copy_check.h"

namespace kerf {
namespace {

Range samples_of_last_update(const proto::Progress& progress, const proto::TrainConfig& train) {
  const int step = progress.step() - progress.skipped_in_a_row();
  const int64_t end = progress.samples() - samples_in(train, {step + 1, progress.step() + 1});
  return {std::max<int64_t>(0, end - batch_at(train, std::max(1, step))), end};
}

}  // namespace

Trainer::Trainer(const proto::Job& job, const World& world, const Backend& backend, const Role& role)
    : config_(job.config()),
      world_(world),
      role_(role),
      eval_samples_(eval_samples_of(job)),
      samples_a_round_(int64_t{role.layout.micro_batch} * role.layout.mesh.data),
      accountant_(backend.transport()),
      progress_(job.start()),
      sound_samples_(samples_of_last_update(progress_, config_.train())),
      data_(open_data(job)),
      diagnostics_(config_.log().diagnostics_every() > 0
                       ? std::make_unique<Diagnostics>(job, world, backend.device(), role)
                       : nullptr),
      balancer_(job, backend.device()),
      model_(job, world, backend, role, ParameterStore::Contents::training_state, diagnostics_.get(),
             balancer_.loads()),
      optimizer_(config_.optimizer(), backend.device(), store(), role.ownership.owned),
      orthogonalizer_({find_muon_rounds(job.model(), role.partition, role.at),
                       find_muon_rounds(job.model(), role.partition, role.at, true)},
                      backend.device(), backend.transport(), role.groups, store(), compute_type(config_),
                      is_on_gpus(config_)),
      exact_gradient_(config_.train().exact() ? std::make_unique<ExactGradient>(backend.device(), store(),
                                                                                count_parameters(job.model()))
                                              : nullptr) {}

// It all-reduces the loss too.
void Trainer::find_norm(const Tensor& squares) {
  if (!exact_gradient_) optimizer_.add_squares(squares);
  model_.all_reduce_totals();
  if (!exact_gradient_) return;
  const Runtime& runtime = model_.runtime();
  exact_gradient_->round();
  const double total =
      exact_gradient_->find_squares(role_.ownership.owned, runtime.transport, runtime.groups.everyone());
  runtime.device.upload(&total, squares);
}

void Trainer::issue_step(Range samples, const UpdateStep& update, bool is_diagnosed) {
  Tracer* tracer = model_.runtime().tracer;
  const Tracer::Span whole(tracer, Tracer::Category::step, "step");
  if (is_diagnosed) diagnostics_->begin();
  model_.find_gradients(data_.training, samples, next_samples(progress_, config_.train()));
  {
    const Tracer::Span span(tracer, Tracer::Category::phase, "find the norm");
    find_norm(update.gradient_squares);
    balancer_.add_up(model_.runtime());
  }
  if (is_diagnosed) diagnostics_->measure_gradients(store());
  if (uses_muon(config_)) {
    const Tracer::Span span(tracer, Tracer::Category::phase, "orthogonalize");
    optimizer_.take_momentum(update);
    orthogonalizer_.run();
  }
  if (is_diagnosed) {
    const Tracer::Span span(tracer, Tracer::Category::phase, "measure each layer");
    diagnostics_->measure_updates(store(), optimizer_, update);
  }
  const Tracer::Span span(tracer, Tracer::Category::phase, "update");
  optimizer_.update(update);
  model_.start_all_gathers();
  for (const Holding& holding : role_.ownership.owned)
    add_checksum(model_.runtime().device, holding.piece, store().state(State::weight, holding),
                 model_.digest());
}

proto::StepReport Trainer::step() {
  const Stopwatch stopwatch;
  const int step = progress_.step() + 1;
  const Range samples = next_samples(progress_, config_.train());
  progress_.set_samples(samples.end);
  progress_.set_tokens(progress_.tokens() + samples.size() * config_.data().seq_len());
  progress_.set_step(step);
  const double lr = learning_rate(config_.optimizer(), step, config_.train().steps());
  const bool is_diagnosed = diagnostics_ && step % config_.log().diagnostics_every() == 0;

  accountant_.begin_step();
  issue_step(samples, {step - progress_.skipped_steps(), lr, model_.gradient_squares()}, is_diagnosed);
  accountant_.end_step();
  const RankModel::Totals totals = model_.read_totals();
  const auto tokens = static_cast<double>(samples.size() * config_.data().seq_len());

  proto::StepReport report;
  if (is_diagnosed) diagnostics_->finish(report, model_.targets());
  if (std::isfinite(totals.gradient_squares)) {
    sound_samples_ = samples;
    progress_.clear_skipped_in_a_row();
  } else {
    report.set_skipped(true);
    progress_.set_skipped_steps(progress_.skipped_steps() + 1);
    progress_.set_skipped_in_a_row(progress_.skipped_in_a_row() + 1);
  }
  balancer_.finish(store(), report);
  report.set_step(step);
  report.set_loss(model_.mean_over_targets(totals.loss));
  report.set_grad_norm(std::sqrt(totals.gradient_squares));
  report.set_lr(lr);
  report.set_digest(digest_text(totals.digest));
  report.set_step_seconds(stopwatch.seconds());
  report.set_tokens_per_second(tokens / report.step_seconds());
  report.set_samples(samples.end);
  report.set_tokens(progress_.tokens());
  return report;
}

std::optional<double> Trainer::validation_loss(const RankModel::GivesUp& gives_up) {
  return model_.mean_loss_unless(gives_up, data_.validation, {0, eval_samples_});
}

std::string Trainer::find_unequal_copies() {
  model_.wait_for_all_gathers();
  return kerf::find_unequal_copies(config_, world_, role_, model_.runtime().device, store());
}

bool Trainer::has_ruined_weights() {
  const Range samples = intersect(sound_samples_, Range{0, samples_a_round_}.shifted(sound_samples_.begin));
  return !samples.empty() && !std::isfinite(model_.mean_loss(data_.training, samples));
}

}  // namespace kerf
