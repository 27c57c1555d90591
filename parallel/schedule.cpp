#include "parallel/schedule.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "core/error.h"
#include "core/range.h"

namespace kerf {
namespace {

// The order of a rank's passes in one direction. Micro-batches go in rounds, each of which meets all of the
// rank's chunks before the next starts. A round is as long as the pipeline or longer, so that its first
// micro-batch is back for the next chunk in time. Rounds that are a micro-batch short have an idle turn in
// its place.
class PassOrder {
 public:
  PassOrder(const ScheduleShape& shape, int rank)
      : shape_(shape),
        rank_(rank),
        rounds_(shape.chunks == 1 ? 1 : std::max(1, shape.micro_batches / shape.ranks)),
        round_turns_(
            std::max<int64_t>(ceil_div(shape.micro_batches, rounds_), shape.chunks == 1 ? 1 : shape.ranks)) {}

  int64_t turns() const { return rounds_ * round_turns_ * shape_.chunks; }
  // The turns before the last chunk's first.
  int64_t lead_to_last_chunk() const { return round_turns_ * (shape_.chunks - 1); }

  std::optional<Action> at(Pass pass, int64_t turn) const {
    if (turn < 0 || turn >= turns()) return std::nullopt;
    const Range round = share(shape_.micro_batches, rounds_, turn / round_turns_ / shape_.chunks);
    const int64_t micro = round.begin + turn % round_turns_;
    if (!round.contains(micro)) return std::nullopt;
    const auto met = static_cast<int>(turn / round_turns_ % shape_.chunks);
    const int chunk = pass == Pass::forward ? met : shape_.chunks - 1 - met;
    return Action{Action::Kind::compute, pass, chunk * shape_.ranks + rank_, static_cast<int>(micro)};
  }

 private:
  ScheduleShape shape_;
  int rank_;
  int64_t rounds_;
  int64_t round_turns_;
};

// How many turns a rank's forward passes run ahead of its backward passes. This is all that tells schedules
// apart.
int64_t forward_lead(const ScheduleShape& shape, const PassOrder& order, int rank) {
  const int64_t later_ranks = shape.ranks - 1 - rank;
  switch (shape.kind) {
    case proto::PIPELINE_SCHEDULE_GPIPE: return order.turns();
    // Twice the ranks, which leaves each transfer a pass to hide behind.
    case proto::PIPELINE_SCHEDULE_INTERLEAVED: return order.lead_to_last_chunk() + 2 * later_ranks;
    default: return later_ranks;
  }
}

// Later ranks start later, and hold fewer micro-batches. So they put off more, to fill their wait at the end.
int64_t weights_lag(const ScheduleShape& shape, int rank) {
  return shape.kind == proto::PIPELINE_SCHEDULE_ZERO_BUBBLE ? std::min(rank, shape.max_deferred - 1) : 0;
}

}  // namespace

ScheduleShape ScheduleShape::of(const proto::Config& config, const Layout& layout, bool trains) {
  const int64_t samples = ceil_div(config.train().batch(), layout.mesh.data);
  return {layout.schedule,
          layout.mesh.pipeline,
          static_cast<int>(ceil_div(samples, layout.micro_batch)),
          layout.chunks,
          config.parallel().has_max_deferred() ? config.parallel().max_deferred() : layout.mesh.pipeline,
          trains};
}

Schedule make_schedule(const ScheduleShape& shape) {
  ensure(shape.chunks == 1 || (shape.kind == proto::PIPELINE_SCHEDULE_INTERLEAVED && shape.ranks > 1),
         "only an interleaved pipeline has chunks");
  Schedule schedule{shape.ranks * shape.chunks, std::vector<ActionList>(shape.ranks)};
  for (int rank = 0; rank < shape.ranks; ++rank) {
    const PassOrder order(shape, rank);
    const int64_t lead = forward_lead(shape, order, rank);
    const int64_t lag = weights_lag(shape, rank);
    const auto add = [&](Pass pass, int64_t turn) {
      if (const auto action = order.at(pass, turn)) schedule.ranks[rank].push_back(*action);
    };
    for (int64_t turn = 0; turn < order.turns() + lead + lag; ++turn) {
      add(Pass::forward, turn);
      if (!shape.trains) continue;
      add(Pass::backward, turn - lead);
      if (shape.kind == proto::PIPELINE_SCHEDULE_ZERO_BUBBLE) add(Pass::weights, turn - lead - lag);
    }
  }
  return schedule;
}

InFlight count_in_flight(const ScheduleShape& shape, int rank) {
  InFlight count{std::vector<int>(shape.chunks)};
  if (!shape.trains) return count;
  const PassOrder order(shape, rank);
  const int64_t lag = weights_lag(shape, rank);
  for (int64_t turn = 0; turn <= forward_lead(shape, order, rank) + lag; ++turn) {
    if (const auto action = order.at(Pass::forward, turn)) ++count.by_chunk[action->stage / shape.ranks];
  }
  if (shape.kind == proto::PIPELINE_SCHEDULE_ZERO_BUBBLE)
    count.owing_weights = static_cast<int>(std::min<int64_t>(lag + 1, shape.micro_batches));
  return count;
}

std::string to_string(const Action& action, int chunk) {
  using Kind = Action::Kind;
  const char* after = action.kind == Kind::finish ? "." : "";
  return fmt::format("{}{}{}{}{}", action.kind == Kind::receive ? ">" : "",
                     "FBW"[static_cast<size_t>(action.pass)], action.micro, std::string(chunk, '\''),
                     action.kind == Kind::send ? ">" : after);
}

std::string to_string(const Schedule& schedule) {
  const auto ranks = static_cast<int>(schedule.ranks.size());
  std::string text;
  for (int rank = 0; rank < ranks; ++rank) {
    text += fmt::format("{}:", rank);
    for (const Action& action : schedule.ranks[rank]) text += " " + to_string(action, action.stage / ranks);
    text += '\n';
  }
  return text;
}

}  // namespace kerf
