#include "coordinator/planner/snapshot.h"

#include <algorithm>

#include "checkpoint/save_steps.h"
#include "coordinator/planner/memory_load.h"
#include "core/error.h"
#include "core/units.h"
#include "model/stage.h"

namespace kerf {
namespace {

// The last save needs no snapshot, as no training follows it.
bool saves_before(const proto::Config& config, int step) {
  return is_save_due_in(config.checkpoint(), {1, step});
}

}  // namespace

void plan_snapshots(const proto::Config& config, const proto::Cluster& cluster, proto::Plan& plan) {
  const bool on_gpus = is_on_gpus(config);
  std::vector<int64_t> needs;
  for (const proto::PipelineRank& rank : plan.pipeline_ranks())
    needs.push_back(rank.snapshot_bytes() + (on_gpus ? 0 : rank.total_bytes()));
  Memories hosts(cluster, false);
  const bool is_asked = config.checkpoint().has_background();
  const Room room = is_asked ? Room::all : Room::comfortable;
  const MemoryLoad load = hosts.fullest(mesh_of(plan), needs, room);

  const int steps = config.train().steps();
  const bool is_wanted =
      (!is_asked || config.checkpoint().background()) &&
      saves_before(config,
                   config.run().has_stop_after() ? std::min(steps, config.run().stop_after()) : steps);
  const bool fits = load.share_of(room) <= 1;
  if (is_wanted && is_asked && !fits) {
    throw InputError("checkpoint.background=true needs {} of {}, which has {}; leave the key out",
                     format_bytes(load.needed), load.memory->place, format_bytes(load.memory->available));
  }
  plan.set_background_saves(is_wanted && fits);
  for (proto::PipelineRank& rank : *plan.mutable_pipeline_ranks()) {
    if (!plan.background_saves()) rank.set_snapshot_bytes(0);
    if (!on_gpus) rank.set_total_bytes(rank.total_bytes() + rank.snapshot_bytes());
    plan.set_peak_bytes(std::max(plan.peak_bytes(), rank.total_bytes()));
  }
  if (plan.background_saves() && !on_gpus) plan.set_memory_share(load.share_of(Room::all));
}

}  // namespace kerf
