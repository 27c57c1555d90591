#pragma once

#include <algorithm>

#include "parallel/mesh.h"
#include "proto/fields.h"
#include "proto/plan.pb.h"

namespace kerf {

// A value for each key of `parallel` that the planner may choose. A job has it in its plan alone: its config
// has only the keys that the user set.
struct Layout {
  Mesh mesh;
  int micro_batch = 1;
  proto::PipelineSchedule schedule = proto::PIPELINE_SCHEDULE_1F1B;
  int chunks = 1;
  bool sequence = false;
  proto::Recompute recompute = proto::RECOMPUTE_NONE;
  bool shard_optimizer = false;
  int tensor_chunks = 1;

  static Layout of(const proto::Plan& plan) {
    return {
        {plan.tensor(), plan.pipeline(), plan.data(), plan.context(), plan.weight_shards(), plan.expert()},
        plan.micro_batch(),
        proto::value_of_word<proto::PipelineSchedule>(plan.schedule()),
        plan.chunks(),
        plan.sequence(),
        proto::value_of_word<proto::Recompute>(plan.recompute()),
        plan.shard_optimizer(),
        plan.tensor_chunks()};
  }
  // From a config that a run stored, which has every key that its kerf knew.
  static Layout of(const proto::ParallelConfig& parallel) {
    Mesh mesh{parallel.tensor(), parallel.pipeline(), parallel.data(), std::max(1, parallel.context())};
    mesh.expert = std::max(1, parallel.expert());
    if (parallel.shard_weights())
      mesh.weight_shards = parallel.has_weight_shards() ? parallel.weight_shards() : mesh.copies();
    return {mesh,
            parallel.micro_batch(),
            parallel.schedule(),
            parallel.chunks(),
            parallel.sequence(),
            parallel.recompute(),
            parallel.shard_optimizer(),
            std::max(1, parallel.tensor_chunks())};
  }

  // A switch that has no effect on this mesh is written as off.
  void write_to(proto::Plan& plan) const {
    write_sizes(plan);
    plan.set_weight_shards(mesh.weight_shards);
    plan.set_schedule(proto::word_for(schedule));
    plan.set_sequence(sequence && mesh.tensor > 1);
    plan.set_recompute(proto::word_for(recompute));
    plan.set_shard_optimizer(shard_optimizer && mesh.copies() > 1);
  }
  void write_to(proto::ParallelConfig& parallel) const {
    write_sizes(parallel);
    // Otherwise it goes without saying, and would stand in the way of a user who changes the other keys.
    if (is_hybrid_sharded()) parallel.set_weight_shards(mesh.weight_shards);
    parallel.set_schedule(schedule);
    parallel.set_sequence(sequence);
    parallel.set_recompute(recompute);
    parallel.set_shard_optimizer(shard_optimizer);
  }

  int stages() const { return mesh.pipeline * chunks; }
  bool shards_weights() const { return mesh.weight_shards > 1; }
  bool is_hybrid_sharded() const { return shards_weights() && mesh.weight_shards < mesh.copies(); }
  // The ranks that share one copy of the optimizer's state.
  int optimizer_shards() const {
    return shards_weights() || !shard_optimizer ? mesh.weight_shards : mesh.copies();
  }
  // The same for whatever state a job has: an evaluation has only weights.
  int state_shards(bool trains) const { return trains ? optimizer_shards() : mesh.weight_shards; }
  bool defers_weights() const { return schedule == proto::PIPELINE_SCHEDULE_ZERO_BUBBLE; }

 private:
  void write_sizes(auto& message) const {
    message.set_tensor(mesh.tensor);
    message.set_pipeline(mesh.pipeline);
    message.set_data(mesh.data);
    message.set_micro_batch(micro_batch);
    message.set_chunks(chunks);
    message.set_context(mesh.context);
    message.set_expert(mesh.expert);
    message.set_shard_weights(shards_weights());
    message.set_tensor_chunks(tensor_chunks);
  }
};

}  // namespace kerf
