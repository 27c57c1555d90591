#include "worker/runtime/rank_model.h"

#include <algorithm>

namespace kerf {
namespace {

// The planner has checked that the plan fits, so something else has taken memory since.
std::string memory_advice(const proto::Plan& plan, int index) {
  const proto::PipelineRank& stage = plan.pipeline_ranks(index);
  const auto needed = [&](int micro_batch) {
    return format_bytes(stage.state_bytes() + stage.activation_bytes() * micro_batch / plan.micro_batch());
  };
  return fmt::format("The plan needs {} there; {}", needed(plan.micro_batch()),
                     plan.micro_batch() > 1 ? "with parallel.micro_batch=1 it would need about " + needed(1)
                                            : "raise parallel.pipeline or parallel.tensor");
}

}  // namespace

RankModel::RankModel(const proto::Job& job, const World& world, const Backend& backend, const Role& role,
                     ParameterStore::Contents contents, Diagnostics* diagnostics, const Tensor& expert_loads)
    : job_(job),
      world_(world),
      role_(role),
      device_(backend.device()),
      accountant_(backend.transport()),
      store_(device_, role.ownership.layout, compute_type(job.config()), contents,
             job.config().train().exact()),
      totals_memory_(device_.allocate(sizeof(Totals))),
      totals_(Tensor::dense(totals_memory_.get(), DType::float64, 1, 3)),
      runtime_{device_,          backend.transport(), role.groups, store_, totals_.col_slice({0, 1}),
               backend.tracer(), diagnostics,         expert_loads},
      batch_(device_, role.share_of({0, job.config().train().batch()}).size() *
                          role.context_rank().tokens_of(job.config().data().seq_len())),
      reader_(batch_.most_tokens(), job.config().train().seed(), world.pulse(), role.context_rank()),
      training_(contents == ParameterStore::Contents::training_state ? std::optional(make_executor(true))
                                                                     : std::nullopt),
      evaluation_(make_executor(false)),
      arena_(
          device_.allocate(std::max(training_ ? training_->arena_bytes() : 0, evaluation_.arena_bytes()))) {}

Executor& RankModel::training() {
  if (!training_) throw Error("internal error: a model that holds weights alone does not train");
  return *training_;
}

BatchOrder RankModel::share_of(BatchOrder order) const {
  order.numbers = role_.share_of(order.numbers);
  return order;
}

Executor RankModel::make_executor(bool training) const {
  const proto::Config& config = job_.config();
  std::vector<Program> programs;
  for (const Range units : role_.partition.chunks_of(role_.at.stage)) {
    StageOptions options = training_options(config, role_.layout, units, role_.tensor_rank());
    options.training = training;
    options.context_rank = role_.context_rank();
    options.expert_rank = role_.expert_rank();
    options.ownership = &role_.ownership;
    options.overlaps_all_gather = job_.plan().overlaps_all_gather();
    programs.push_back(compile_stage(job_.model(), options));
  }
  return {std::move(programs),
          runtime_,
          {role_.at.stage, ScheduleShape::of(config, role_.layout, training), overlap_of(config.parallel())}};
}

void RankModel::run(Executor& executor, BatchOrder now, BatchOrder next) {
  const bool is_trusted = std::exchange(is_next_batch_trusted_, false) && now == next_step_;
  std::span<int32_t> rows;
  Tensor batch;
  accountant_.switch_to(Activity::data);
  {
    const Tracer::Span span(runtime_.tracer, Tracer::Category::phase, "read the batch");
    const auto read = [&] {
      const Pulse::Task task(world_.pulse(), "reading its batch");
      rows = reader_.take(share_of(now), share_of(next));
    };
    is_trusted ? read() : world_.together(read);
    targets_ = now.numbers.size() * job_.config().data().seq_len();
    if (now.samples->mixture().has_examples()) {
      // The mean is over the whole batch's targets. Each of those is read by all tensor and pipeline ranks.
      targets_ = world_.sum(count_targets(rows)) / role_.layout.mesh.tensor / role_.layout.mesh.pipeline;
      if (&executor != &evaluation_)
        weigh_targets(rows, static_cast<float>(1 / std::max(1.0, static_cast<double>(targets_))));
    }
    if (skips_non_targets(job_.config())) {
      const int64_t each = role_.layout.micro_batch *
                           role_.context_rank().tokens_of(job_.config().data().seq_len()) *
                           BatchColumns::kCount;
      for (int64_t first = 0; first < std::ssize(rows); first += each)
        put_targets_first(rows.subspan(first, std::min(each, std::ssize(rows) - first)));
    }
    batch = batch_.load_rows(rows);
  }
  accountant_.switch_to(Activity::compute);
  device_.zero(totals_);
  // A replica with fewer samples may still have shards or experts that the others need.
  const Layout& layout = role_.layout;
  const int64_t samples = layout.shards_weights() || layout.mesh.expert > 1
                              ? ceil_div(now.numbers.size(), layout.mesh.data)
                              : share_of(now).numbers.size();
  executor.run(batch, rows, ceil_div(samples, layout.micro_batch), targets_, arena_.get());
}

double RankModel::mean_loss(const Samples& samples, Range numbers) {
  return mean_loss_unless([](int64_t /*rounds*/) { return false; }, samples, numbers).value_or(0);
}

std::optional<double> RankModel::mean_loss_unless(const GivesUp& gives_up, const Samples& samples,
                                                  Range numbers) {
  const Pulse::Task task(world_.pulse(), "evaluating");
  wait_for_all_gathers();
  const int64_t count = numbers.size();
  const int64_t batch = job_.config().train().batch();
  double loss = 0;
  int64_t targets = 0;
  const int64_t rounds = ceil_div(count, batch);
  const auto order_of = [&](int64_t round) {
    return round < rounds ? BatchOrder{&samples, block(count, batch, round).shifted(numbers.begin)}
                          : next_step_;
  };
  for (int64_t round = 0; round < rounds; ++round) {
    if (gives_up(rounds - round)) return std::nullopt;
    run(evaluation_, order_of(round), order_of(round + 1));
    all_reduce_totals();
    loss += read_totals().loss;
    targets += targets_;
  }
  targets_ = targets;
  return mean_over_targets(loss);
}

void RankModel::find_gradients(const Samples& samples, Range numbers, Range next) {
  const auto order_of = [&](Range some) {
    const auto targets = static_cast<double>(some.size() * job_.config().data().seq_len());
    return BatchOrder{&samples, some, static_cast<float>(1 / targets), 1 / static_cast<float>(some.size())};
  };
  run(training(), order_of(numbers), order_of(next));
  next_step_ = order_of(next);
  const Tracer::Span span(runtime_.tracer, Tracer::Category::phase, "reduce the gradients");
  training().reduce_gradients();
}

void RankModel::start_all_gathers() {
  training().start_all_gathers();
}

void RankModel::wait_for_all_gathers() {
  if (training_) training_->wait_for_all_gathers();
}

void RankModel::all_reduce_totals() const {
  const Tensor shared = totals_.col_slice({0, 2});
  runtime_.transport.wait(runtime_.transport.start_all_reduce(role_.groups.everyone(), shared, shared));
}

RankModel::Totals RankModel::read_totals() const {
  Totals totals;
  device_.download(totals_, &totals);
  return totals;
}

void set_up_together(const proto::Job& job, const World& world, const Role& role,
                     const std::function<void()>& work) {
  world.together([&] {
    try {
      work();
    } catch (const OutOfMemory& failure) {
      throw Error("{}. {}", failure.what(), memory_advice(job.plan(), role.at.stage));
    }
  });
}

}  // namespace kerf
