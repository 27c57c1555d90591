#include "coordinator/report/layout_data.h"

#include "coordinator/display/rank_map.h"
#include "coordinator/planner/estimator.h"
#include "coordinator/planner/step_time.h"
#include "model/partition.h"
#include "model/slices.h"

namespace kerf {
namespace {

// Of forward passes in a timeline, which bounds the page's size.
constexpr int kMostDrawnPasses = 8192;

PageJson range_data(Range range) {
  return PageJson::array({range.begin, range.end});
}

// The planner takes nominal throughputs for it.
proto::Cluster unmeasured_cluster(const proto::Plan& plan) {
  proto::Cluster cluster;
  for (int rank = 0; rank < mesh_of(plan).size(); ++rank) cluster.add_ranks();
  return cluster;
}

}  // namespace

PageJson layout_data(const StoredJob& stored) {
  const proto::Job& job = stored.job;
  const proto::Plan& plan = job.plan();
  PageJson layout{{"parameters", plan.parameters()},
                  {"layers", job.model().layers()},
                  {"width", job.model().width()},
                  {"tensor", plan.tensor()},
                  {"pipeline", plan.pipeline()},
                  {"data", plan.data()},
                  {"context", plan.context()},
                  {"expert", plan.expert()},
                  {"weight_shards", plan.weight_shards()},
                  {"micro_batch", plan.micro_batch()},
                  {"schedule", plan.schedule()},
                  {"chunks", plan.chunks()},
                  {"sequence", plan.sequence()},
                  {"shard_optimizer", plan.shard_optimizer()},
                  {"recompute", plan.recompute()}};
  for (int rank = 0; rank < plan.pipeline(); ++rank) {
    PageJson stage{{"holds", describe_pipeline_rank(job, rank)}};
    if (rank < plan.pipeline_ranks_size()) stage["bytes"] = plan.pipeline_ranks(rank).total_bytes();
    layout["stages"].push_back(stage);
  }
  for (int tensor_rank = 0; tensor_rank < plan.tensor(); ++tensor_rank) {
    const Slices held = slices_of(job.model(), {tensor_rank, plan.tensor(), job.config().train().exact()});
    layout["slices"].push_back({{"heads", range_data(held.heads)},
                                {"kv_heads", range_data(held.kv_heads)},
                                {"ffn", range_data(held.*shown_ffn(job.model()))},
                                {"vocab", range_data(held.vocab)}});
  }
  if (stored.cluster) {
    for (const proto::RankResources& rank : stored.cluster->ranks())
      layout["hosts"].push_back(page_text(rank.host()));
  }
  return layout;
}

PageJson timeline_data(const StoredJob& stored) {
  const proto::Job& job = stored.job;
  Estimator estimator(job.config(), job.model(), stored.cluster.value_or(unmeasured_cluster(job.plan())),
                      Purpose::train);
  Trial trial = estimator.trial_of(Layout::of(job.plan()));
  const int micro_batches = trial.shape.micro_batches;
  trial.shape.micro_batches = std::clamp(kMostDrawnPasses / trial.layout.stages(), 1, micro_batches);
  const PlayedPasses played = play_passes(trial, Partition::of(job.plan()).stages);
  const int drawn = played.micro_batches;

  PageJson timeline{{"measured", estimator.speeds().measured},
                    {"micro_batches", micro_batches},
                    {"drawn", drawn},
                    {"length", page_number(played.timeline.length)},
                    {"bubble", page_number(played.timeline.bubble)}};
  for (size_t rank = 0; rank < played.schedule.ranks.size(); ++rank) {
    PageJson passes = PageJson::array();
    for (size_t index = 0; index < played.schedule.ranks[rank].size(); ++index) {
      const auto [kind, pass, stage, micro] = played.schedule.ranks[rank][index];
      const double end = played.timeline.finish[rank][index];
      const double length = (micro + 1 == drawn ? trial.last_share : 1) * played.times[stage].of(pass);
      passes.push_back({static_cast<int>(pass), stage / trial.shape.ranks, micro,
                        page_number(std::max(0.0, end - length)), page_number(end)});
    }
    timeline["ranks"].push_back(std::move(passes));
  }
  return timeline;
}

}  // namespace kerf
