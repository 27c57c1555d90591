#include "coordinator/planner/step_time.h"

#include <algorithm>
#include <cmath>

namespace kerf {
namespace {

constexpr double kGradientBytes = 4;
// Of a stage's matmuls, those issued while a send is open. On four ranks, schedules have from 0.4 to 0.7.
constexpr double kShareBesideSends = 0.6;

struct Update {
  double computing = 0;
  double seconds = 0;
};

// A sharded optimizer also clears the other replicas' rows, and gathers each matrix once it is updated.
Update update_of(const Trial& trial, double elements, double matrices, const Wire& wire) {
  if (!trial.shape.trains) return {};
  const int replicas = trial.replicas_sharing_state();
  const double own_bytes = elements / replicas * static_cast<double>(update_bytes_per_element(trial.compute));
  const double computing =
      trial.speeds.seconds_to_update(own_bytes + (replicas > 1 ? kGradientBytes * elements : 0));
  if (replicas == 1) return {computing, computing};
  const double gather = matrices * wire.latency_seconds +
                        wire.seconds_for(elements * static_cast<double>(size_of(trial.compute)) / 2, 0);
  return {computing, std::max(gather, computing + wire.busy_share * gather)};
}

double sum_seconds(const Trial& trial, const Wire& wire, double elements) {
  const bool scatters = trial.replicas_sharing_state() > 1;
  return wire.seconds_for(kGradientBytes * elements / (scatters ? 2 : 1), scatters ? 1 : 2);
}

class Step {
 public:
  // Without `exchanges`, they take no time.
  Step(const Trial& trial, const Cuts& cuts, bool exchanges)
      : trial_(trial),
        cuts_(cuts),
        exchanges_(exchanges),
        played_(shortened(trial.shape, 1 << 17)),
        schedule_(make_schedule(played_)) {
    times_ = stage_times();
    timeline_ = simulate(schedule_, times_, trial.last_share);
    double summed = 0;
    double updating = 0;
    for (int rank = 0; rank < trial.shape.ranks; ++rank) {
      const Sums sums = sum_gradients(rank);
      const Update update = update_of(trial, sums.elements, sums.matrices, wire(trial.wiring.data));
      const double slowness = trial.wiring.slowness[rank];
      summed = std::max(summed, sums.finish);
      updating = std::max(updating, update.seconds + (slowness - 1) * update.computing);
      computing_ += slowness * update.computing;
    }
    if (trial.shape.trains && trial.units.tied_elements() > 0) {
      const auto rows = static_cast<double>(trial.units.tied_elements()) / trial.replicas_sharing_state();
      summed += wire(trial.wiring.ends).seconds_for(kGradientBytes * rows, 2);
    }
    // The gradient's norm needs every rank, and comes before any update.
    seconds_ = (trial.shape.micro_batches - played_.micro_batches) * period_of(times_) + summed +
               wire(trial.wiring.everyone).seconds_for(0, 2) + updating;
  }

  double seconds() const { return seconds_; }
  double mean_computing() const { return computing_ / trial_.shape.ranks; }
  PlayedPasses passes() const { return {played_.micro_batches, schedule_, times_, timeline_}; }

 private:
  struct Sums {
    double finish = 0;
    double elements = 0;
    double matrices = 0;
  };

  Wire wire(const Wire& real) const { return exchanges_ ? real : Wire{}; }
  const StageTime& time_of(const UnitCost& unit) const { return exchanges_ ? unit.time : unit.computing; }

  std::vector<StageTime> stage_times() {
    const double micro_batches = trial_.shape.micro_batches - 1 + trial_.last_share;
    std::vector<StageTime> times;
    double busy_before = 0;
    for (int stage = 0; stage < schedule_.stages; ++stage) {
      const int rank = schedule_.rank_of(stage);
      const UnitCost units = trial_.units.sum(cuts_[stage]);
      const double slowness = trial_.wiring.slowness[rank];
      computing_ += slowness * micro_batches * units.computing.total();
      const Wire onward = stage + 1 < schedule_.stages ? wire(trial_.wiring.onward[rank]) : Wire{};
      const double transfer = onward.seconds_for(static_cast<double>(trial_.units.stream_bytes()));
      // A transfer's two ends share the work of it; without overlap they both wait it out.
      const double busy = transfer * (trial_.overlaps ? onward.busy_share / 2 : 1);
      const double copying = busy + std::exchange(busy_before, busy);
      const StageTime& time = time_of(units);
      const double stretch = trial_.overlaps && schedule_.stages > 1
                                 ? kShareBesideSends * wire(trial_.wiring.onward[rank]).matmul_stretch
                                 : 0;
      const auto seconds_of = [&](Pass pass) {
        return slowness * (time.of(pass) + stretch * units.matmuls.of(pass));
      };
      times.push_back({seconds_of(Pass::forward) + copying, seconds_of(Pass::backward) + copying,
                       seconds_of(Pass::weights), trial_.overlaps ? transfer : 0});
    }
    return times;
  }

  // What a further micro-batch adds: the time of the busiest rank or link.
  double period_of(const std::vector<StageTime>& times) const {
    double longest = 0;
    for (int rank = 0; rank < played_.ranks; ++rank) {
      double passes = 0;
      double transfers = 0;
      for (int stage = rank; stage < schedule_.stages; stage += played_.ranks) {
        passes += times[stage].total();
        transfers += times[stage].transfer;
      }
      longest = std::max({longest, passes, transfers});
    }
    return longest;
  }

  // Each gradient's sum over the replicas starts once the last micro-batch is done with it.
  Sums sum_gradients(int rank) const {
    const ActionList& actions = schedule_.ranks[rank];
    const std::vector<double>& finish = timeline_.finish[rank];
    if (!trial_.shape.trains) return {finish.back()};
    const Pass last_pass = trial_.layout.defers_weights() ? Pass::weights : Pass::backward;
    const double scale = trial_.last_share * trial_.wiring.slowness[rank];
    const Wire data = wire(trial_.wiring.data);
    Sums sums;
    double busy = 0;
    double shared = 0;
    const auto start = [&](double ready, int64_t elements) {
      const double seconds = sum_seconds(trial_, data, static_cast<double>(elements));
      sums.finish = std::max(sums.finish, (trial_.overlaps ? ready + busy : finish.back())) + seconds;
      sums.elements += static_cast<double>(elements);
      ++sums.matrices;
      busy += data.busy_share * seconds;
    };
    // From the first sum's start, NCCL keeps its SMs to the end of the passes.
    const auto share_sms = [&](const UnitCost& units, Pass pass) {
      if (trial_.overlaps && sums.matrices > 0) busy += data.matmul_stretch * scale * units.matmuls.of(pass);
    };
    for (size_t index = 0; index < actions.size(); ++index) {
      const Action& action = actions[index];
      const Range units = cuts_[action.stage];
      if (action.pass != last_pass || action.micro + 1 != played_.micro_batches) {
        if (sums.matrices > 0) share_sms(trial_.units.sum(units), action.pass);
        continue;
      }
      double clock = finish[index] - scale * time_of(trial_.units.sum(units)).of(last_pass);
      if (units.end == trial_.units.size() && trial_.holds_tied_copy(rank))
        start(clock, trial_.units.tied_elements());
      for (int64_t unit = units.end - 1; unit >= units.begin; --unit) {
        const double length = time_of(trial_.units[unit]).of(last_pass);
        share_sms(trial_.units[unit], last_pass);
        for (const auto& [ready, elements] : trial_.units[unit].gradients)
          start(clock + scale * std::min(ready, length), elements);
        clock += scale * length;
        if (exchanges_) shared += trial_.units[unit].shared_sum_seconds;
      }
    }
    sums.finish = std::max(sums.finish, finish.back() + busy) + shared;
    return sums;
  }

  const Trial& trial_;
  const Cuts& cuts_;
  bool exchanges_;
  ScheduleShape played_;
  Schedule schedule_;
  std::vector<StageTime> times_;
  Timeline timeline_;
  double computing_ = 0;  // of all pipeline ranks
  double seconds_ = 0;
};

}  // namespace

double step_seconds(const Trial& trial, const Cuts& cuts) {
  return Step(trial, cuts, true).seconds();
}

PlayedPasses play_passes(const Trial& trial, const Cuts& cuts) {
  return Step(trial, cuts, true).passes();
}

proto::Account split_step(const Trial& trial, const Cuts& cuts) {
  const Step silent(trial, cuts, false);
  proto::Account account;
  account.set_compute(silent.mean_computing());
  account.set_bubble(trial.shape.ranks == 1 ? 0 : std::max(0.0, silent.seconds() - silent.mean_computing()));
  account.set_communication(std::max(0.0, step_seconds(trial, cuts) - silent.seconds()));
  return account;
}

double least_step_seconds(const Trial& trial) {
  const ScheduleShape& shape = trial.shape;
  const UnitCost& model = trial.units.total();
  const double work = (shape.micro_batches - 1 + trial.last_share) * model.time.total();
  // A rank waits, once, for this share of the work of each rank before it. The step is shortest if all ranks
  // then finish together, which makes their shares a geometric series.
  const double waited =
      trial.layout.defers_weights() ? model.time.forward : trial.last_share * model.time.total();
  const double share = std::min(1.0, waited / shape.chunks / work);
  const double passes = work * share / (1 - std::pow(1 - share, shape.ranks));
  if (!shape.trains) return passes;
  const double elements = static_cast<double>(model.parameters) / shape.ranks;
  const Wire& data = trial.wiring.data;
  return std::max(passes, sum_seconds(trial, data, elements)) + update_of(trial, elements, 0, data).seconds;
}

}  // namespace kerf
