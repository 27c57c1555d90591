#include "coordinator/planner/layout.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/error.h"
#include "core/units.h"
#include "model/slices.h"
#include "model/stage.h"

namespace kerf {
namespace {

constexpr int kMostChunks = 8;

std::vector<int> divisors(int number) {
  std::vector<int> found;
  for (int divisor = 1; divisor <= number / divisor; ++divisor) {
    if (number % divisor != 0) continue;
    found.push_back(divisor);
    if (divisor != number / divisor) found.push_back(number / divisor);
  }
  std::ranges::sort(found);
  return found;
}

// Sizes that cut a replica's samples about evenly, from the least that can be split by token, if it must be.
std::vector<int> micro_batches(const proto::Config& config, const Mesh& mesh) {
  const int64_t samples = ceil_div(config.train().batch(), mesh.data);
  const proto::ParallelConfig& pins = config.parallel();
  if (pins.has_micro_batch()) return {static_cast<int>(std::min<int64_t>(pins.micro_batch(), samples))};
  const int64_t seq_len = config.data().seq_len();
  const int64_t least = std::min(samples, pins.sequence() ? ceil_div(mesh.tensor, seq_len) : 1);
  const int64_t most_tokens = is_on_gpus(config) ? 131072 : 8192;  // more make no matmul faster
  std::vector sizes{static_cast<int>(least)};
  for (int64_t size = least + 1; size <= std::min(samples, most_tokens / seq_len); ++size) {
    const bool is_even = ceil_div(samples, ceil_div(samples, size)) == size;
    if (samples % size == 0 || (is_even && 2 * size >= int64_t{3} * sizes.back()))
      sizes.push_back(static_cast<int>(size));
  }
  return sizes;
}

// With their chunks. The first holds the least.
std::vector<std::pair<proto::PipelineSchedule, int>> schedules(const proto::ParallelConfig& pins,
                                                               const ModelSpec& model, const Mesh& mesh,
                                                               bool trains) {
  std::vector kinds{proto::PIPELINE_SCHEDULE_1F1B, proto::PIPELINE_SCHEDULE_ZERO_BUBBLE,
                    proto::PIPELINE_SCHEDULE_INTERLEAVED, proto::PIPELINE_SCHEDULE_GPIPE};
  if (mesh.pipeline == 1 || !trains) kinds.resize(1);
  if (pins.has_max_deferred()) kinds = {proto::PIPELINE_SCHEDULE_ZERO_BUBBLE};
  if (pins.chunks() > 1) kinds = {proto::PIPELINE_SCHEDULE_INTERLEAVED};
  if (pins.has_schedule()) kinds = {pins.schedule()};
  std::vector<std::pair<proto::PipelineSchedule, int>> all;
  for (const proto::PipelineSchedule kind : kinds) {
    if (kind != proto::PIPELINE_SCHEDULE_INTERLEAVED || mesh.pipeline == 1) {
      all.emplace_back(kind, 1);
    } else if (pins.has_chunks()) {
      all.emplace_back(kind, pins.chunks());
    } else {
      const int most = std::min(kMostChunks, (model.layers() + 1) / mesh.pipeline);
      for (int chunks = 2; chunks <= std::max(most, kinds.size() == 1 ? 2 : 0); ++chunks)
        all.emplace_back(kind, chunks);
    }
  }
  return all;
}

// The pinned value, or else each that can matter. The last holds the least.
template <class Value>
std::vector<Value> values_of(bool is_set, Value pinned, bool matters, std::vector<Value> values) {
  if (is_set) return {pinned};
  if (!matters) values.resize(1);
  return values;
}

struct Choices {
  std::vector<int> micro_batch;
  std::vector<std::pair<proto::PipelineSchedule, int>> schedule;
  std::vector<bool> sequence;
  std::vector<proto::Recompute> recompute;
  std::vector<bool> shard_optimizer;
};

Choices choices_on(const proto::Config& config, const ModelSpec& model, const Mesh& mesh, Purpose purpose) {
  const proto::ParallelConfig& pins = config.parallel();
  const bool trains = purpose == Purpose::train;
  std::vector<int> sizes = micro_batches(config, mesh);
  const bool splits = mesh.tensor > 1 && int64_t{sizes.front()} * config.data().seq_len() >= mesh.tensor;
  return {
      std::move(sizes), schedules(pins, model, mesh, trains),
      values_of(pins.has_sequence(), pins.sequence(), trains && splits, {false, true}),
      values_of(pins.has_recompute(), pins.recompute(), trains,
                {proto::RECOMPUTE_NONE, proto::RECOMPUTE_SELECTIVE, proto::RECOMPUTE_FULL}),
      values_of(pins.has_shard_optimizer(), pins.shard_optimizer(), trains && mesh.data > 1, {false, true})};
}

}  // namespace

bool is_pinned(const proto::ParallelConfig& parallel) {
  return parallel.has_tensor() && parallel.has_pipeline() && parallel.has_data() &&
         parallel.has_micro_batch();
}

void check_pins(const proto::ParallelConfig& pins, int ranks) {
  if (meshes_matching(pins, ranks).empty()) {
    std::vector<std::string> pinned;
    if (pins.has_tensor()) pinned.push_back(fmt::format("parallel.tensor={}", pins.tensor()));
    if (pins.has_pipeline()) pinned.push_back(fmt::format("parallel.pipeline={}", pins.pipeline()));
    if (pins.has_data()) pinned.push_back(fmt::format("parallel.data={}", pins.data()));
    throw InputError("{} does not fit {}: tensor x pipeline x data must be the number of ranks",
                     fmt::join(pinned, ", "), counted(ranks, "rank"));
  }
  if (!pins.has_schedule() && !pins.has_max_deferred()) return;
  const auto schedule = pins.has_schedule() ? pins.schedule() : proto::PIPELINE_SCHEDULE_ZERO_BUBBLE;
  if (pins.chunks() > 1 && schedule != proto::PIPELINE_SCHEDULE_INTERLEAVED) {
    throw InputError("parallel.chunks={} needs parallel.schedule=interleaved, not {}", pins.chunks(),
                     proto::word_for(proto::PipelineSchedule_descriptor()->FindValueByNumber(schedule)));
  }
  if (pins.has_max_deferred() && schedule != proto::PIPELINE_SCHEDULE_ZERO_BUBBLE) {
    throw InputError(
        "parallel.max_deferred has no effect without parallel.schedule=zero_bubble; leave it out");
  }
}

std::vector<Mesh> meshes_matching(const proto::ParallelConfig& pins, int ranks) {
  std::vector<Mesh> meshes;
  const std::vector<int> degrees = divisors(ranks);
  for (const int replica_ranks : degrees) {
    for (const int tensor : degrees) {
      const Mesh mesh{tensor, replica_ranks / tensor, ranks / replica_ranks};
      if (replica_ranks % tensor == 0 && (!pins.has_tensor() || pins.tensor() == tensor) &&
          (!pins.has_pipeline() || pins.pipeline() == mesh.pipeline) &&
          (!pins.has_data() || pins.data() == mesh.data)) {
        meshes.push_back(mesh);
      }
    }
  }
  return meshes;
}

std::optional<std::string> mesh_obstacle(const proto::Config& config, const ModelSpec& model,
                                         const Mesh& mesh) {
  if (mesh.data > config.train().batch())
    return fmt::format("parallel.data={} is more than train.batch={}", mesh.data, config.train().batch());
  const int chunks = schedules(config.parallel(), model, mesh, false).front().second;
  if (int64_t{mesh.pipeline} * chunks > model.layers() + 1) {
    return fmt::format("parallel.pipeline={}{} is more stages than {} and the output head can fill",
                       mesh.pipeline, chunks > 1 ? fmt::format(" with parallel.chunks={}", chunks) : "",
                       counted(model.layers(), "layer"));
  }
  if (config.parallel().sequence()) {
    if (const int64_t tokens = int64_t{micro_batches(config, mesh).front()} * config.data().seq_len();
        tokens < mesh.tensor) {
      return fmt::format("parallel.sequence=true cannot split a micro-batch of {} over parallel.tensor={}",
                         counted(tokens, "token"), mesh.tensor);
    }
  }
  return slicing_obstacle(model, mesh.tensor);
}

std::vector<Layout> layouts_on(const proto::Config& config, const ModelSpec& model, const Mesh& mesh,
                               Purpose purpose) {
  if (mesh_obstacle(config, model, mesh)) return {};
  const Choices choices = choices_on(config, model, mesh, purpose);
  std::vector<Layout> layouts;
  for (const proto::Recompute recompute : choices.recompute) {
    for (const auto& [schedule, chunks] : choices.schedule) {
      for (const bool sequence : choices.sequence) {
        for (const bool shards : choices.shard_optimizer) {
          for (const int size : choices.micro_batch)
            layouts.push_back({mesh, size, schedule, chunks, sequence, recompute, shards});
        }
      }
    }
  }
  return layouts;
}

std::optional<Layout> leanest_layout_on(const proto::Config& config, const ModelSpec& model, const Mesh& mesh,
                                        Purpose purpose) {
  if (mesh_obstacle(config, model, mesh)) return std::nullopt;
  const Choices choices = choices_on(config, model, mesh, purpose);
  const auto [schedule, chunks] = choices.schedule.front();
  return Layout{mesh,
                choices.micro_batch.front(),
                schedule,
                chunks,
                choices.sequence.back(),
                choices.recompute.back(),
                choices.shard_optimizer.back()};
}

}  // namespace kerf
