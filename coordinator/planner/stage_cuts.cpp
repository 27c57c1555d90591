#include "coordinator/planner/stage_cuts.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <tuple>

#include "coordinator/planner/rank_memory.h"
#include "core/error.h"

namespace kerf {
namespace {

// A figure of each unit, summed over any range of them at once.
class RunningSums {
 public:
  RunningSums(const UnitCosts& units, const std::function<double(const UnitCost&)>& figure) : sums_{0} {
    for (int64_t unit = 0; unit < units.size(); ++unit) sums_.push_back(sums_.back() + figure(units[unit]));
  }
  double over(Range units) const { return sums_[units.end] - sums_[units.begin]; }

 private:
  std::vector<double> sums_;
};

Cuts cut_units(const Trial& trial, const std::function<double(int, Range)>& cost) {
  const auto units_of = [](Range things) {
    return Range{things.begin == 0 ? 0 : things.begin + 1, things.end + 1};
  };
  Cuts cuts = cut_by_cost(trial.units.size() - 1, trial.layout.stages(),
                          [&](int stage, Range things) { return cost(stage, units_of(things)); });
  std::ranges::transform(cuts, cuts.begin(), units_of);
  return cuts;
}

// Even stages may still give one rank all the longer ones.
Cuts even_out_ranks(Cuts cuts, int ranks, const std::function<double(int, Range)>& cost) {
  const auto stages = static_cast<int>(cuts.size());
  const auto loads_of = [&](const Cuts& some) {
    std::vector<double> loads(ranks);
    for (int stage = 0; stage < stages; ++stage) loads[stage % ranks] += cost(stage, some[stage]);
    return loads;
  };
  for (int move = 0; move < stages; ++move) {
    const std::vector<double> loads = loads_of(cuts);
    const auto [least, most] = std::ranges::minmax_element(loads);
    auto from = static_cast<int>(most - loads.begin());
    auto to = static_cast<int>(least - loads.begin());
    for (int stage = from; stage < stages; stage += ranks) {
      if (cost(stage, cuts[stage]) > cost(from, cuts[from])) from = stage;
    }
    for (int stage = to; stage < stages; stage += ranks) {
      if (cost(stage, cuts[stage]) < cost(to, cuts[to])) to = stage;
    }
    const std::optional<Cuts> moved = with_unit_moved(cuts, from, to);
    if (!moved || loads_of(*moved)[to % ranks] > *most * (1 - 1e-9)) break;
    cuts = *moved;
  }
  return cuts;
}

// With more than both of these, the exact search would be slow, and one thing hardly matters to a part.
constexpr int kManyThings = 160;
constexpr int kManyThingsAPart = 8;
constexpr int kLargestExactTable = 100'000;  // things by parts

// Bisects on the dearest part's cost, starting from that of an even cut. Each part takes all that it can.
Cuts cut_greedily(int64_t count, int parts, const std::function<double(int, Range)>& cost, double ceiling) {
  Cuts best(parts);
  for (int part = 0; part < parts; ++part) best[part] = share(count, parts, part);
  for (double floor = 0; ceiling - floor > 1e-4 * ceiling;) {
    const double tried = (floor + ceiling) / 2;
    Cuts cuts;
    bool is_within = true;
    for (int part = 0; part < parts && is_within; ++part) {
      Range things = Range{0, 1}.shifted(cuts.empty() ? 0 : cuts.back().end);
      for (int64_t most = count - (parts - 1 - part); things.end < most;) {
        const int64_t middle = (things.end + most + 1) / 2;
        if (part + 1 == parts || cost(part, {things.begin, middle}) <= tried) {
          things.end = middle;
        } else {
          most = middle - 1;
        }
      }
      is_within = cost(part, cuts.emplace_back(things)) <= tried;
    }
    (is_within ? ceiling : floor) = tried;
    if (is_within) best = std::move(cuts);
  }
  return best;
}

}  // namespace

Cuts cut_by_cost(int64_t count, int parts, const std::function<double(int part, Range things)>& cost) {
  ensure(1 <= parts && parts <= count, "{} things cannot make {} parts", count, parts);
  struct Best {
    double dearest = std::numeric_limits<double>::infinity();
    double squares = 0;  // breaks ties towards even parts
    int64_t last_begin = 0;
  };
  // No part of the best cut is dearer than the dearest of an even one.
  double ceiling = 0;
  for (int part = 0; part < parts; ++part) ceiling = std::max(ceiling, cost(part, share(count, parts, part)));
  if ((count > kManyThings && count > int64_t{kManyThingsAPart} * parts) ||
      count * parts > kLargestExactTable)
    return cut_greedily(count, parts, cost, ceiling);
  // best[p][n] cuts the first n things into p parts.
  std::vector best(parts + 1, std::vector<Best>(count + 1));
  best[0][0].dearest = 0;
  for (int part = 1; part <= parts; ++part) {
    for (int64_t end = part == parts ? count : part; end <= count - (parts - part); ++end) {
      Best& known = best[part][end];
      for (int64_t begin = part == 1 ? 0 : end - 1; begin >= part - 1; --begin) {
        const double own = cost(part - 1, {begin, end});
        if (own > std::min(ceiling, known.dearest)) break;
        const Best& before = best[part - 1][begin];
        const Best tried{std::max(before.dearest, own), before.squares + own * own, begin};
        if (std::tie(tried.dearest, tried.squares) < std::tie(known.dearest, known.squares)) known = tried;
      }
    }
  }
  Cuts cuts(parts);
  for (int64_t part = parts, end = count; part > 0; end = cuts[--part].begin) {
    cuts[part - 1] = {best[part][end].last_begin, end};
  }
  return cuts;
}

Cuts cut_for_time(const Trial& trial) {
  // In whole numbers, so that rounding does not tell like layers apart.
  const double tick = trial.units.total().time.total() * 1e-7;
  const RunningSums ticks(trial.units,
                          [&](const UnitCost& unit) { return std::round(unit.time.total() / tick); });
  const int ranks = trial.shape.ranks;
  const auto cost = [&](int stage, Range units) {
    return trial.wiring.slowness[stage % ranks] * ticks.over(units);
  };
  return trial.shape.chunks == 1 ? cut_units(trial, cost)
                                 : even_out_ranks(cut_units(trial, cost), ranks, cost);
}

Cuts cut_for_memory(const Trial& trial) {
  const auto bytes = [&](int in_flight) {
    return [&, in_flight](const UnitCost& unit) {
      return static_cast<double>(least_bytes(trial, unit, in_flight));
    };
  };
  const RunningSums idle(trial.units, bytes(0));
  const RunningSums with_one(trial.units, bytes(1));
  const double tied = bytes(0)(trial.units.tied());
  const int ranks = trial.shape.ranks;
  std::vector<InFlight> in_flight(ranks);
  for (int rank = 0; rank < ranks; ++rank) in_flight[rank] = count_in_flight(trial.shape, rank);
  const auto cost = [&](int stage, Range units) {
    const int held = in_flight[stage % ranks].by_chunk[stage / ranks];
    return (idle.over(units) + held * (with_one.over(units) - idle.over(units)) +
            (stage + 1 == trial.layout.stages() ? tied : 0)) /
           trial.rooms[stage % ranks];
  };
  return trial.shape.chunks == 1 ? cut_units(trial, cost)
                                 : even_out_ranks(cut_units(trial, cost), ranks, cost);
}

std::optional<Cuts> with_unit_moved(Cuts cuts, int from, int to) {
  if (from == to || cuts[from].size() <= (from == 0 ? 2 : 1)) return std::nullopt;
  for (int stage = std::min(from, to); stage < std::max(from, to); ++stage)
    cuts[stage + 1].begin = cuts[stage].end += from < to ? -1 : 1;
  return cuts;
}

}  // namespace kerf
