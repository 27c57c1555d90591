#include "coordinator/planner/shortfall.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <limits>

#include "coordinator/planner/search.h"
#include "coordinator/planner/stage_cuts.h"
#include "core/error.h"
#include "core/units.h"
#include "data/batch_ramp.h"
#include "parallel/nccl_terms.h"

namespace kerf {
namespace {

constexpr int kMostRanks = 1 << 16;
constexpr double kAnyShare = std::numeric_limits<double>::infinity();

// In ranks wired, or the like. It is not by the clock, so that the advice is repeatable.
constexpr int64_t kSearchEffort = 2'000'000;

struct Effort {
  int64_t left = kSearchEffort;

  bool is_left() const { return left > 0; }
};

// The arrangement that takes the least of the memory, if that is no more than `most`. With no effort left,
// only the likeliest is compiled.
std::optional<Arrangement> leanest_on(Estimator& estimator, const proto::Config& config, int ranks,
                                      double most, Effort& effort) {
  // Each expert has tensors of its own to lay out.
  const int64_t layers = int64_t{estimator.model().layers()} * (1 + estimator.model().experts() / 16);
  effort.left -= layers;
  std::multimap<double, std::pair<Layout, Cuts>> by_bound;
  for (const Mesh& mesh : meshes_to_try(config, estimator.model(), ranks)) {
    // Any number of ranks has such a mesh, so it is no advice.
    if (ranks != estimator.ranks() && mesh.context > most_context_ranks(config)) break;
    for (const Layout& layout : leanest_layouts_on(config, estimator.model(), mesh, estimator.purpose())) {
      if (estimator.least_share(layout, Room::all) > most) continue;
      const Trial trial = estimator.trial_of(layout);
      effort.left -= ranks + 4 * layers;
      if (estimator.least_share_of_a_rank(trial, Room::all) > most) continue;
      const Cuts cuts = cut_for_memory(trial);
      by_bound.emplace(estimator.least_share(trial, cuts, Room::all), std::pair(layout, cuts));
    }
  }
  std::optional<Arrangement> leanest;
  for (const auto& [bound, cut] : by_bound) {
    if (bound > most || (!effort.is_left() && &cut != &by_bound.begin()->second)) break;
    effort.left -= 100 * layers;
    Arrangement arrangement = estimator.arrange(cut.first, cut.second);
    const double share = estimator.load_of(arrangement, Room::all).share_of(Room::all);
    if (share > most) continue;
    most = share * (1 - 1e-3);
    leanest = std::move(arrangement);
  }
  return leanest;
}

// Each rank holds a slice of a whole unit at least, however many there are.
bool could_ever_fit(Estimator& estimator, const proto::Config& config) {
  const ModelSpec& model = estimator.model();
  int most_slices = config.train().exact() && model.experts() > 0 ? expert_leaves(model) : model.heads();
  while (slicing_obstacle(model, most_slices)) --most_slices;
  Mesh finest{config.parallel().has_tensor() ? config.parallel().tensor() : most_slices, 1,
              least_batch(config.train()), most_context_ranks(config)};
  // Some fewer replicas may have a larger divisor.
  finest.expert =
      expert_degrees(config.parallel(), model,
                     {.data = static_cast<int>(std::bit_floor(static_cast<unsigned>(finest.data)))})
          .back();
  finest.data -= finest.data % finest.expert;
  return std::ranges::any_of(
      leanest_layouts_on(config, model, finest, estimator.purpose()),
      [&](const Layout& layout) { return estimator.least_share_of_a_unit(layout) <= 1; });
}

struct Remedy {
  Layout layout;
  bool is_fewest;
};

// It tries each number of ranks until many have come close and failed, and then only powers of two.
std::optional<Remedy> on_fewest_ranks(Estimator& estimator, const proto::Config& config) {
  const int most = could_ever_fit(estimator, config) ? kMostRanks : 0;
  Effort effort;
  for (int ranks = 1; ranks <= most;
       ranks = effort.is_left() ? ranks + 1 : static_cast<int>(std::bit_ceil(ranks + 1U))) {
    if (!estimator.could_hold_state(ranks)) continue;
    const bool tried_each = effort.is_left();
    if (const auto found = leanest_on(estimator, config, ranks, 1, effort))
      return Remedy{found->layout, tried_each};
  }
  return std::nullopt;
}

std::string what_would_fit(Estimator& estimator, const proto::Cluster& cluster) {
  proto::Config config = estimator.config();
  config.clear_parallel();
  if (Effort effort; leanest_on(estimator, config, estimator.ranks(), 1, effort)) {
    Estimator unpinned(config, estimator.model(), cluster, estimator.purpose());
    for (const Room room : {Room::comfortable, Room::all}) {
      const Ranking ranking = rank_layouts(unpinned, room);
      if (!ranking.best.empty())
        return fmt::format("In place of the pinned keys, {} would fit", keys_of(ranking.best.front().layout));
    }
  }
  const auto on_first_host = [&](const proto::RankResources& rank) {
    return rank.host() == cluster.ranks(0).host();
  };
  const auto ranks_a_host =
      static_cast<int>(std::count_if(cluster.ranks().begin(), cluster.ranks().end(), on_first_host));
  const std::optional<Remedy> fewest = on_fewest_ranks(estimator, config);
  if (!fewest)
    return fmt::format("Nor would it fit on {} ranks; make the model or data.seq_len smaller", kMostRanks);
  std::string advice = fmt::format("It would fit on {} of hosts like these{}, with {}",
                                   counted(fewest->layout.mesh.size(), "rank"),
                                   fewest->is_fewest ? ", and no fewer" : "", keys_of(fewest->layout));
  if (ranks_a_host == 1 || ranks_a_host % fewest->layout.mesh.tensor == 0) return advice;
  config.mutable_parallel()->set_tensor(ranks_a_host);
  if (const auto local = on_fewest_ranks(estimator, config))
    advice += fmt::format("; or on {}, with each tensor group on one host", local->layout.mesh.size());
  return advice;
}

std::string share_of_nccl(const proto::Config& config, const Mesh& mesh) {
  if (config.parallel().transport() != proto::TRANSPORT_NCCL || mesh.size() == 1) return "";
  const bool is_set = nccl_sm_overrides() != std::array{0, 0};
  return fmt::format(", counting up to {} for each of NCCL's communicators{}",
                     format_bytes(nccl_bytes(Traffic::collectives)),
                     is_set ? ", as NCCL_MAX_CTAS or NCCL_MIN_NCHANNELS asks" : "");
}

}  // namespace

std::string describe_shortfall(Estimator& estimator, const proto::Cluster& cluster) {
  Effort effort;
  const auto leanest = leanest_on(estimator, estimator.config(), estimator.ranks(), kAnyShare, effort);
  if (!leanest) throw Error("internal error: no layout is the leanest");
  const MemoryLoad load = estimator.load_of(*leanest, Room::all);
  return fmt::format(
      "the model does not fit in memory: at its leanest it needs {} of {}, {} more than the {} there{}. {}",
      format_bytes(load.needed), load.memory->place, format_bytes(load.needed - load.memory->available),
      format_bytes(load.memory->available), share_of_nccl(estimator.config(), leanest->layout.mesh),
      what_would_fit(estimator, cluster));
}

}  // namespace kerf
