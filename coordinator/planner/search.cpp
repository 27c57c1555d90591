#include "coordinator/planner/search.h"

#include <cmath>
#include <queue>
#include <set>

#include "coordinator/planner/rank_memory.h"
#include "coordinator/planner/stage_cuts.h"
#include "coordinator/planner/step_time.h"

namespace kerf {
namespace {

constexpr size_t kMostRanked = 4;
// Extra work is rationed by the passes that it simulates and not by the clock, so that a plan is repeatable.
constexpr int64_t kPassesForRunnersUp = 4'000'000;
constexpr int64_t kPassesForEachCut = 400'000;

int64_t passes_of(const Trial& trial) {
  return int64_t{2} * trial.shape.micro_batches * trial.layout.stages() + 4 * trial.units.size();
}

// Moves single units between neighbouring stages while that shortens the step, and adds at most a tenth to
// the fullest rank. Balanced stages are not always the best: the first ones are waited for longer.
Cuts polish(Estimator& estimator, const Trial& trial, Cuts cuts, Room room) {
  double seconds = step_seconds(trial, cuts);
  const auto fullest = [&](const Cuts& some) {
    return static_cast<double>(std::ranges::max(least_rank_bytes(trial, some)));
  };
  const double most_bytes = 1.1 * fullest(cuts);
  int64_t tries = kPassesForEachCut / passes_of(trial);
  for (bool has_gained = true; has_gained;) {
    has_gained = false;
    for (int edge = trial.layout.stages() - 1; edge > 0; --edge) {
      for (const auto& moved :
           {with_unit_moved(cuts, edge, edge - 1), with_unit_moved(cuts, edge - 1, edge)}) {
        if (!moved || tries-- <= 0 || estimator.least_share(trial, *moved, room) > 1) continue;
        const double tried = step_seconds(trial, *moved);
        if (tried > seconds * (1 - 1e-3) || fullest(*moved) > most_bytes) continue;
        std::tie(cuts, seconds, has_gained) = std::tuple(*moved, tried, true);
      }
    }
  }
  return cuts;
}

// Best first. A layout enters the queue with a lower bound on its score, and gets closer attention each time
// that it comes to the front: so most are never cut, and few have their stages compiled.
class Search {
 public:
  Search(Estimator& estimator, Room room) : estimator_(estimator), room_(room) {
    const std::vector<Mesh> meshes = meshes_to_try(estimator.config(), estimator.model(), estimator.ranks());
    for (const Mesh& mesh : meshes)
      offer(layouts_on(estimator.config(), estimator.model(), mesh, estimator.purpose(),
                       estimator.ranks_a_host()));
    ranks_meshes_ = meshes.size() > 1;
  }

  Ranking run(double score_to_beat) && {
    while (!queue_.empty() && ranking_.best.size() < kMostRanked && spare_passes_ > 0) {
      const Entry entry = queue_.top();
      if (ranking_.best.empty() && entry.score > score_to_beat) return {};
      queue_.pop();
      if (kinds_.contains(kind_of(entry.layout))) continue;
      const Trial trial = estimator_.trial_of(entry.layout);
      if (!ranking_.best.empty()) spare_passes_ -= passes_of(trial);
      if (entry.cuts.empty()) {
        cut(entry, trial);
      } else {
        confirm(entry, trial);
      }
    }
    if (too_big_ && !ranking_.best.empty() && passes_of(estimator_.trial_of(*too_big_)) < kPassesForEachCut) {
      const Trial trial = estimator_.trial_of(*too_big_);
      ranking_.too_big = estimator_.arrange(*too_big_, cut_for_time(trial));
    }
    return std::move(ranking_);
  }

 private:
  struct Entry {
    double score;
    int64_t order;
    Layout layout;
    Cuts cuts;

    bool operator<(const Entry& other) const {
      return std::tie(other.score, other.order) < std::tie(score, order);
    }
  };
  // Of each kind, only the best is ranked.
  using Kind = std::tuple<int, int, int, int>;

  Kind kind_of(const Layout& layout) const {
    if (ranks_meshes_)
      return {layout.mesh.tensor, layout.mesh.pipeline, layout.mesh.context, layout.mesh.expert};
    return {layout.schedule, layout.recompute, layout.mesh.pipeline == 1 ? layout.micro_batch : 0, 0};
  }

  void offer(const std::vector<Layout>& layouts) {
    for (const Layout& layout : layouts) {
      ++ranking_.layouts;
      queue_.push({score_of(estimator_, layout, least_step_seconds(estimator_.trial_of(layout))),
                   ranking_.layouts, layout});
    }
  }

  // Once, when its balanced stages turn out not to fit.
  void fall_back_from(const Entry& entry) {
    if (!fallen_back_.insert(entry.order).second) return;
    offer(with_weights_sharded(estimator_.config().parallel(), entry.layout, estimator_.purpose(),
                               estimator_.ranks_a_host()));
  }

  bool enqueue(const Entry& entry, const Trial& trial, Cuts cuts) {
    if (estimator_.least_share(trial, cuts, room_) > 1) return false;
    queue_.push({score_of(estimator_, entry.layout, step_seconds(trial, cuts)), entry.order, entry.layout,
                 std::move(cuts)});
    return true;
  }

  void cut(const Entry& entry, const Trial& trial) {
    if (estimator_.least_share(entry.layout, room_) > 1 ||
        estimator_.least_share_of_a_rank(trial, room_) > 1) {
      fall_back_from(entry);
      return rule_out(entry.layout);
    }
    const Cuts cuts = cut_for_time(trial);
    if (!enqueue(entry, trial, cuts)) relieve(entry, trial, cuts);
  }

  void relieve(const Entry& entry, const Trial& trial, const Cuts& too_full) {
    fall_back_from(entry);
    const Cuts cuts = cut_for_memory(trial);
    if (cuts == too_full || !enqueue(entry, trial, cuts)) rule_out(entry.layout);
  }

  void rule_out(const Layout& layout) {
    if (!too_big_ && ranking_.best.empty()) too_big_ = layout;
  }

  void confirm(const Entry& entry, const Trial& trial) {
    const auto fits = [&](const Arrangement& some) {
      return estimator_.load_of(some, room_).share_of(room_) <= 1;
    };
    Arrangement arrangement = estimator_.arrange(entry.layout, entry.cuts);
    if (!fits(arrangement)) return relieve(entry, trial, entry.cuts);
    if (const Cuts cuts = polish(estimator_, trial, entry.cuts, room_); cuts != entry.cuts) {
      if (Arrangement polished = estimator_.arrange(entry.layout, cuts); fits(polished))
        arrangement = std::move(polished);
    }
    kinds_.insert(kind_of(entry.layout));
    ranking_.best.push_back(std::move(arrangement));
  }

  Estimator& estimator_;
  Room room_;
  bool ranks_meshes_ = false;
  std::priority_queue<Entry> queue_;
  std::set<Kind> kinds_;
  std::set<int64_t> fallen_back_;  // the entries' orders
  std::optional<Layout> too_big_;
  int64_t spare_passes_ = kPassesForRunnersUp;
  Ranking ranking_;
};

}  // namespace

double score_of(const Estimator& estimator, const Layout& layout, double seconds) {
  constexpr double kHandicap = 0.005;
  const proto::Config& config = estimator.config();
  const std::array differences{layout.sequence,
                               layout.shard_optimizer,
                               layout.shards_weights(),
                               layout.mesh.context > 1,
                               layout.mesh.expert > 1,
                               layout.tensor_chunks > 1,
                               layout.recompute != proto::RECOMPUTE_NONE,
                               layout.schedule != proto::PIPELINE_SCHEDULE_1F1B,
                               layout.schedule == proto::PIPELINE_SCHEDULE_GPIPE};
  const auto count = static_cast<double>(std::ranges::count(differences, true));
  // On a CPU, more tokens a thread than these push activations out of its cache, which no throughput shows.
  constexpr double kCachedTokens = 512;
  constexpr double kCacheHandicap = 0.03;
  const double tokens =
      static_cast<double>(layout.micro_batch) * config.data().seq_len() / layout.mesh.context;
  const double spilling =
      is_on_gpus(config) ? 0 : std::max(0.0, std::log2(tokens / estimator.most_threads() / kCachedTokens));
  return seconds * (1 + kHandicap * (count + std::log2(layout.micro_batch)) + kCacheHandicap * spilling);
}

double score_of(Estimator& estimator, const Arrangement& arrangement) {
  return score_of(estimator, arrangement.layout,
                  step_seconds(estimator.trial_of(arrangement.layout), arrangement.cuts));
}

Ranking rank_layouts(Estimator& estimator, Room room, double score_to_beat) {
  Ranking ranking = Search(estimator, room).run(score_to_beat);
  // Polishing may have changed the order.
  std::ranges::stable_sort(ranking.best, {},
                           [&](const Arrangement& some) { return score_of(estimator, some); });
  return ranking;
}

}  // namespace kerf
