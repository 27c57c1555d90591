#include "coordinator/planner/step_time.h"

#include <algorithm>
#include <cmath>

#include "coordinator/planner/muon_costs.h"

namespace kerf {
namespace {

// Of a stage's matmuls, those issued while a send is open. On four ranks, schedules have from 0.4 to 0.7.
constexpr double kShareBesideSends = 0.6;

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
    seconds_ = (trial.shape.micro_batches - played_.micro_batches) * period_of(times_) +
               wire(trial.wiring.everyone).seconds_for(0, 2) +
               (trial.shape.trains ? with_update() : timeline_.length);
  }

  double seconds() const { return seconds_; }
  bool overlaps_all_gather() const { return overlaps_all_gather_; }
  double mean_computing() const { return computing_ / trial_.shape.ranks; }
  PlayedPasses passes() const { return {played_.micro_batches, schedule_, times_, timeline_}; }

 private:
  // What it adds to a step.
  struct AllGather {
    double overlapped = 0;
    double awaited = 0;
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
        const double seconds = slowness * (time.of(pass) + stretch * units.matmuls.of(pass));
        return trial_.layout.shards_weights()
                   ? with_sharding(cuts_[stage], pass, seconds, units.matmuls.of(pass))
                   : seconds;
      };
      times.push_back({seconds_of(Pass::forward) + copying, seconds_of(Pass::backward) + copying,
                       seconds_of(Pass::weights), trial_.overlaps ? transfer : 0});
    }
    return times;
  }

  // FSDP's collectives run beside a pass, but for the first all-gather and the last reduce-scatter.
  double with_sharding(Range units, Pass pass, double seconds, double matmuls) {
    const StepCosts& costs = trial_.step_costs();
    ShardingCost all;
    for (int64_t index = 0; index < units.size(); ++index) {
      const int64_t unit = pass == Pass::forward ? units.begin + index : units.end - 1 - index;
      const ShardingCost& cost = costs[unit].sharding.at(static_cast<size_t>(pass));
      all.kernels += cost.kernels;
      all.wire += cost.wire;
      if (all.first_all_gather == 0) all.first_all_gather = cost.first_all_gather;
      if (cost.last_reduce_scatter > 0) all.last_reduce_scatter = cost.last_reduce_scatter;
    }
    computing_ += trial_.shape.micro_batches * all.kernels;
    seconds += all.kernels;
    if (!exchanges_) return seconds;
    if (!trial_.overlaps) return seconds + all.wire;
    const Wire& shard = trial_.wiring.shard;
    const double bare = all.first_all_gather + all.last_reduce_scatter;
    const double hidden = all.wire - bare;
    return bare + std::max(hidden, seconds + shard.busy_share * hidden + shard.matmul_stretch * matmuls);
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

  // The gradient's norm needs every rank, and comes before any update.
  double with_update() {
    const StepCosts& costs = trial_.step_costs();
    AllGather gathering;
    double reduced = timeline_.length;
    double updating = 0;
    for (int rank = 0; rank < played_.ranks; ++rank) {
      double bytes = 0;
      for (int stage = rank; stage < schedule_.stages; stage += played_.ranks) {
        for (int64_t unit = cuts_[stage].begin; unit < cuts_[stage].end; ++unit)
          bytes += costs[unit].update_bytes;
      }
      const double update = trial_.wiring.slowness[rank] * trial_.speeds.seconds_to_update(bytes);
      const MuonTime muon = muon_time(trial_, cuts_, rank);
      updating = std::max(updating, update + trial_.wiring.slowness[rank] * muon.computing +
                                        (exchanges_ ? muon.exchanges : 0));
      computing_ += update + trial_.wiring.slowness[rank] * muon.mean_computing;
      if (!exchanges_) continue;
      const AllGather own = all_gather_delay(costs, rank);
      gathering = {std::max(gathering.overlapped, own.overlapped), std::max(gathering.awaited, own.awaited)};
      reduced = std::max(reduced, end_of_reductions(costs, rank));
    }
    overlaps_all_gather_ =
        trial_.overlaps && gathering.awaited > 0 && gathering.overlapped <= gathering.awaited;
    return (overlaps_all_gather_ ? gathering.overlapped : gathering.awaited) + reduced +
           (exchanges_ ? costs[0].between_stages : 0) + updating;
  }

  // The all-gathers follow one another from the step's start, and the first forward pass waits for each.
  AllGather all_gather_delay(const StepCosts& costs, int rank) const {
    const Wire& data = trial_.wiring.data;
    const double scale = (played_.micro_batches == 1 ? trial_.last_share : 1) * trial_.wiring.slowness[rank];
    std::optional<double> idle;  // before its first pass
    double arrival = 0;
    double delay = 0;
    double matmuls = 0;
    double stretched = 0;  // NCCL keeps its SMs until the last wait
    for (size_t index = 0; index < schedule_.ranks[rank].size(); ++index) {
      const Action& action = schedule_.ranks[rank][index];
      if (action.pass != Pass::forward || action.micro != 0) continue;
      const Range units = cuts_[action.stage];
      double clock = timeline_.finish[rank][index] - scale * trial_.units.sum(units).time.forward;
      idle = idle.value_or(clock);
      for (int64_t unit = units.begin; unit < units.end; ++unit) {
        for (const auto& [at, seconds] : costs[unit].all_gathers) {
          arrival += seconds;
          delay = std::max(delay, arrival - (clock + scale * at));
          stretched = matmuls;
        }
        clock += scale * trial_.units[unit].time.forward;
        matmuls += scale * trial_.units[unit].matmuls.forward;
      }
    }
    return {std::max(delay, data.busy_share * arrival - idle.value_or(0) + data.matmul_stretch * stretched),
            arrival};
  }

  // Each bucket's reduction over the replicas starts once the last micro-batch is done with it.
  double end_of_reductions(const StepCosts& costs, int rank) const {
    const ActionList& actions = schedule_.ranks[rank];
    const std::vector<double>& finish = timeline_.finish[rank];
    const Pass last_pass = trial_.layout.defers_weights() ? Pass::weights : Pass::backward;
    const double scale = trial_.last_share * trial_.wiring.slowness[rank];
    const Wire& data = trial_.wiring.replicate;
    double wire_free = 0;
    double busy = 0;
    double closing = 0;
    double closing_latency = 0;
    // From the first start, NCCL keeps its SMs to the end of the passes.
    const auto share_sms = [&](const UnitCost& units, Pass pass) {
      if (trial_.overlaps && wire_free > 0) busy += data.matmul_stretch * scale * units.matmuls.of(pass);
    };
    for (size_t index = 0; index < actions.size(); ++index) {
      const Action& action = actions[index];
      const Range units = cuts_[action.stage];
      if (action.pass != last_pass || action.micro + 1 != played_.micro_batches) {
        if (wire_free > 0) share_sms(trial_.units.sum(units), action.pass);
        continue;
      }
      double clock = finish[index] - scale * trial_.units.sum(units).time.of(last_pass);
      for (int64_t unit = units.end - 1; unit >= units.begin; --unit) {
        const StepCost& cost = costs[unit];
        share_sms(trial_.units[unit], last_pass);
        for (const auto& [at, seconds] : cost.reductions) {
          wire_free =
              std::max(wire_free, trial_.overlaps ? clock + scale * at + busy : finish.back()) + seconds;
          busy += data.busy_share * seconds;
        }
        clock += scale * trial_.units[unit].time.of(last_pass);
        closing += cost.closing_seconds;
        closing_latency = std::max(closing_latency, cost.closing_latency);
      }
    }
    return std::max(wire_free, finish.back() + busy) + closing + closing_latency;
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
  bool overlaps_all_gather_ = false;
};

}  // namespace

double step_seconds(const Trial& trial, const Cuts& cuts) {
  return Step(trial, cuts, true).seconds();
}

bool overlaps_all_gather(const Trial& trial, const Cuts& cuts) {
  return Step(trial, cuts, true).overlaps_all_gather();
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
  // The mean rank's gradients cross the wire, and so do its weights if they are sharded; nothing hides the
  // update.
  double on_the_wire = 0;
  double updating = 0;
  for (const bool is_spread : {false, true}) {
    const auto mean = [&](int64_t StateBytes::* part) {
      const int64_t spread = model.spread_state.*part;
      return static_cast<double>(is_spread ? spread : model.state.*part - spread) / shape.ranks;
    };
    const int sharing = is_spread ? trial.layout.mesh.shards_of_experts(trial.replicas_sharing_state())
                                  : trial.replicas_sharing_state();
    const double traffic = sharing > 1 ? (mean(&StateBytes::gradients) + mean(&StateBytes::weights)) / 2
                                       : mean(&StateBytes::gradients);
    if (traffic == 0) continue;
    const bool is_each_pass = trial.layout.shards_weights();
    on_the_wire += trial.wiring.along(axis_for(is_spread, is_each_pass ? Axis::shard : Axis::data))
                       .seconds_for(traffic) *
                   (is_each_pass ? shape.micro_batches - 1 + trial.last_share : 1);
    updating += trial.speeds.seconds_to_update(mean(&StateBytes::update) / sharing);
  }
  return std::max(passes, on_the_wire) + updating;
}

}  // namespace kerf
