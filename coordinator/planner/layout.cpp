#include "coordinator/planner/layout.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "core/error.h"
#include "core/units.h"
#include "data/batch_ramp.h"
#include "model/slices.h"
#include "model/stage.h"

namespace kerf {
namespace {

constexpr int kMostChunks = 8;
constexpr int kTensorChunks = 4;
// Of tensor x expert. Each expert rank holds a row for every one's tokens, so more would take more memory
// than they save.
constexpr int kMostRanksForExperts = 64;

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

// Of a sequence, on any context rank.
int64_t fewest_tokens(const proto::Config& config, const Mesh& mesh) {
  const int64_t seq_len = config.data().seq_len();
  const int64_t leaves = sequence_leaves(config);
  return leaves == 0 ? seq_len / mesh.context
                     : std::max<int64_t>(1, leaves / mesh.context) * (seq_len / leaves);
}

std::optional<std::string> exactness_obstacle(const proto::Config& config, const ModelSpec& model,
                                              const Mesh& mesh) {
  if (!config.train().exact()) return std::nullopt;
  if (model.experts() > 0 && mesh.tensor > expert_leaves(model) && mesh.tensor <= model.heads()) {
    return fmt::format(
        "parallel.tensor={} is more than the {} parts that train.exact cuts an expert's width into",
        mesh.tensor, expert_leaves(model));
  }
  if (mesh.context <= sequence_leaves(config)) return std::nullopt;
  return fmt::format(
      "parallel.context={} is more than the {} parts that train.exact cuts data.seq_len={} into",
      mesh.context, sequence_leaves(config), config.data().seq_len());
}

bool pins_sharded_weights(const proto::ParallelConfig& pins) {
  return pins.shard_weights() || pins.weight_shards() > 1;
}

bool allows_sharded_weights(const proto::ParallelConfig& pins) {
  const bool is_refused = pins.has_shard_weights() || pins.has_weight_shards() ||
                          (pins.has_shard_optimizer() && !pins.shard_optimizer());
  return pins_sharded_weights(pins) || !is_refused;
}

Layout sharded_over(Layout layout, int ranks) {
  layout.mesh.weight_shards = ranks;
  layout.shard_optimizer = true;
  return layout;
}

// Sizes that cut a replica's samples about evenly, from the least that can be split by token, if it must be.
std::vector<int> micro_batches(const proto::Config& config, const Mesh& mesh) {
  const int64_t samples = ceil_div(config.train().batch(), mesh.data);
  const proto::ParallelConfig& pins = config.parallel();
  if (pins.has_micro_batch()) return {static_cast<int>(std::min<int64_t>(pins.micro_batch(), samples))};
  const int64_t seq_len = fewest_tokens(config, mesh);
  const int64_t least = std::min(samples, pins.sequence() ? ceil_div(mesh.tensor, seq_len) : 1);
  const int64_t most_tokens = is_on_gpus(config) ? 131072 : 8192;  // more make no matmul faster
  std::vector sizes{static_cast<int>(least)};
  if (mesh.context > 1) return sizes;  // which is for long sequences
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
  const bool splits = mesh.tensor > 1 && sizes.front() * fewest_tokens(config, mesh) >= mesh.tensor;
  return {std::move(sizes), schedules(pins, model, mesh, trains),
          values_of(pins.has_sequence(), pins.sequence(), trains && splits, {false, true}),
          values_of(pins.has_recompute(), pins.recompute(), trains,
                    {proto::RECOMPUTE_NONE, proto::RECOMPUTE_SELECTIVE, proto::RECOMPUTE_FULL}),
          values_of(pins.has_shard_optimizer(), pins.shard_optimizer(),
                    trains && mesh.copies() > 1 && !pins_sharded_weights(pins), {false, true})};
}

}  // namespace

bool is_pinned(const proto::ParallelConfig& parallel) {
  return parallel.has_tensor() && parallel.has_pipeline() && parallel.has_data() &&
         parallel.has_micro_batch();
}

std::string keys_of(const Layout& layout, const Layout& present) {
  std::string keys =
      fmt::format("parallel.tensor={} parallel.pipeline={} parallel.data={} parallel.micro_batch={}",
                  layout.mesh.tensor, layout.mesh.pipeline, layout.mesh.data, layout.micro_batch);
  const auto add = [&](const char* key, const auto& value_of) {
    if (value_of(layout) != value_of(Layout{}) || value_of(layout) != value_of(present))
      keys += fmt::format(" parallel.{}={}", key, value_of(layout));
  };
  add("context", [](const Layout& of) { return of.mesh.context; });
  add("expert", [](const Layout& of) { return of.mesh.expert; });
  add("sequence", [](const Layout& of) { return of.sequence; });
  if (!layout.shards_weights()) add("shard_optimizer", [](const Layout& of) { return of.shard_optimizer; });
  add("shard_weights", [](const Layout& of) { return of.shards_weights(); });
  if (layout.is_hybrid_sharded() || (layout.shards_weights() && present.is_hybrid_sharded()))
    keys += fmt::format(" parallel.weight_shards={}", layout.mesh.weight_shards);
  add("recompute", [](const Layout& of) { return proto::word_for(of.recompute); });
  add("schedule", [](const Layout& of) { return proto::word_for(of.schedule); });
  add("chunks", [](const Layout& of) { return of.chunks; });
  add("tensor_chunks", [](const Layout& of) { return of.tensor_chunks; });
  return keys;
}

void check_pins(const proto::ParallelConfig& pins, int ranks) {
  if (meshes_matching(pins, ranks).empty()) {
    std::vector<std::string> pinned;
    if (pins.has_tensor()) pinned.push_back(fmt::format("parallel.tensor={}", pins.tensor()));
    if (pins.has_context()) pinned.push_back(fmt::format("parallel.context={}", pins.context()));
    if (pins.has_pipeline()) pinned.push_back(fmt::format("parallel.pipeline={}", pins.pipeline()));
    if (pins.has_data()) pinned.push_back(fmt::format("parallel.data={}", pins.data()));
    throw InputError(
        "{} does not fit {}: tensor x context x pipeline x data must be the number of ranks, and a degree "
        "that is set to auto is chosen",
        fmt::join(pinned, ", "), counted(ranks, "rank"));
  }
  if (pins.has_shard_weights() && pins.has_weight_shards() &&
      pins.shard_weights() != (pins.weight_shards() > 1)) {
    throw InputError(
        "parallel.weight_shards={} contradicts parallel.shard_weights={}; set one to auto, if it is the "
        "config file's",
        pins.weight_shards(), pins.shard_weights());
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
  const auto degrees = [](bool is_pinned, int pinned, int among) {
    if (!is_pinned) return divisors(among);
    return among % pinned == 0 ? std::vector{pinned} : std::vector<int>();
  };
  std::vector<Mesh> meshes;
  for (const int context : degrees(pins.has_context(), pins.context(), ranks)) {
    for (const int replica_ranks : divisors(ranks / context)) {
      for (const int tensor : degrees(pins.has_tensor(), pins.tensor(), replica_ranks)) {
        const Mesh mesh{tensor, replica_ranks / tensor,    ranks / context / replica_ranks, context,
                        1,      std::max(1, pins.expert())};
        if ((!pins.has_pipeline() || pins.pipeline() == mesh.pipeline) &&
            (!pins.has_data() || pins.data() == mesh.data))
          meshes.push_back(mesh);
      }
    }
  }
  return meshes;
}

std::optional<std::string> mesh_obstacle(const proto::Config& config, const ModelSpec& model,
                                         const Mesh& mesh) {
  if (mesh.expert > std::max(1, model.experts())) {
    return model.experts() == 0
               ? fmt::format("parallel.expert={} needs a model with model.experts", mesh.expert)
               : fmt::format("parallel.expert={} is more than model.experts={}", mesh.expert,
                             model.experts());
  }
  if (const int least = least_batch(config.train()); mesh.data > least)
    return fmt::format("parallel.data={} is more than train.{}={}", mesh.data,
                       config.train().has_first_batch() ? "first_batch" : "batch", least);
  if (mesh.context > config.data().seq_len())
    return fmt::format("parallel.context={} is more than data.seq_len={}", mesh.context,
                       config.data().seq_len());
  if (auto obstacle = exactness_obstacle(config, model, mesh)) return obstacle;
  if (const int shards = config.parallel().weight_shards(); shards > 1 && mesh.copies() % shards != 0) {
    return fmt::format("parallel.weight_shards={} does not divide parallel.context={} x parallel.data={}",
                       shards, mesh.context, mesh.data);
  }
  if (mesh.copies() % mesh.expert != 0) {
    return fmt::format(
        "parallel.expert={} does not divide parallel.context={} x parallel.data={}; it adds no ranks of its "
        "own",
        mesh.expert, mesh.context, mesh.data);
  }
  // More likely the wrong number of ranks, or torchtitan's meaning of `data`.
  if (const proto::ParallelConfig& pins = config.parallel(); pins.has_tensor() && pins.has_pipeline() &&
                                                             pins.has_data() && !pins.has_context() &&
                                                             mesh.context > most_context_ranks(config)) {
    return fmt::format(
        "parallel.tensor x pipeline x data is only {}; raise parallel.data, which counts FSDP's shards too, "
        "or set parallel.context={} to cut each sequence that short",
        mesh.size() / mesh.context, mesh.context);
  }
  const int chunks = schedules(config.parallel(), model, mesh, false).front().second;
  if (int64_t{mesh.pipeline} * chunks > model.layers() + 1) {
    return fmt::format("parallel.pipeline={}{} is more stages than {} and the output head can fill",
                       mesh.pipeline, chunks > 1 ? fmt::format(" with parallel.chunks={}", chunks) : "",
                       counted(model.layers(), "layer"));
  }
  if (config.parallel().sequence()) {
    if (const int64_t tokens = micro_batches(config, mesh).front() * fewest_tokens(config, mesh);
        tokens < mesh.tensor) {
      return fmt::format("parallel.sequence=true cannot split a micro-batch of {} over parallel.tensor={}",
                         counted(tokens, "token"), mesh.tensor);
    }
  }
  return slicing_obstacle(model, mesh.tensor);
}

std::vector<int> expert_degrees(const proto::ParallelConfig& pins, const ModelSpec& model, const Mesh& mesh) {
  if (pins.has_expert()) return {pins.expert()};
  std::vector<int> degrees = divisors(mesh.copies());
  const int most = std::max(1, std::min(model.experts(), kMostRanksForExperts / mesh.tensor));
  std::erase_if(degrees, [&](int degree) { return degree > most; });
  return degrees;
}

int most_context_ranks(const proto::Config& config) {
  const int least_tokens = is_on_gpus(config) ? 4096 : 256;  // fewer make the kernels slow
  const int most = std::max(1, config.data().seq_len() / least_tokens);
  return config.train().exact() ? std::min(most, static_cast<int>(sequence_leaves(config))) : most;
}

std::vector<Mesh> meshes_to_try(const proto::Config& config, const ModelSpec& model, int ranks) {
  std::vector<Mesh> meshes;
  // Pinned FSDP needs copies to cut over, if any mesh has them.
  for (const int least_copies : {pins_sharded_weights(config.parallel()) ? 2 : 1, 1}) {
    for (const Mesh& mesh : meshes_matching(config.parallel(), ranks)) {
      if (!meshes.empty() && mesh.context > std::max(most_context_ranks(config), meshes.front().context))
        break;
      if (mesh.copies() < least_copies || mesh_obstacle(config, model, mesh)) continue;
      for (Mesh spread = mesh; const int degree : expert_degrees(config.parallel(), model, mesh)) {
        spread.expert = degree;
        meshes.push_back(spread);
      }
    }
    if (!meshes.empty()) break;
  }
  return meshes;
}

std::vector<Layout> layouts_on(const proto::Config& config, const ModelSpec& model, const Mesh& mesh,
                               Purpose purpose, int ranks_a_host) {
  if (mesh_obstacle(config, model, mesh)) return {};
  const proto::ParallelConfig& pins = config.parallel();
  const Choices choices = choices_on(config, model, mesh, purpose);
  // Smaller matmuls cost something that is not predicted, which only a slow link is sure to repay.
  const std::vector<int> tensor_chunks =
      values_of(pins.has_tensor_chunks() && mesh.tensor > 1, pins.tensor_chunks(),
                pins.overlap() && ranks_a_host % mesh.tensor != 0, {1, kTensorChunks});
  std::vector<Layout> layouts;
  const auto add = [&](Layout layout) {
    for (const int chunks : tensor_chunks) {
      layout.tensor_chunks = chunks;
      if (pins_sharded_weights(pins) && mesh.copies() > 1) {
        std::ranges::copy(with_weights_sharded(pins, layout, purpose, ranks_a_host),
                          std::back_inserter(layouts));
      } else {
        layouts.push_back(layout);
      }
    }
  };
  for (const proto::Recompute recompute : choices.recompute) {
    for (const auto& [schedule, chunks] : choices.schedule) {
      for (const bool sequence : choices.sequence) {
        for (const bool shards : choices.shard_optimizer) {
          for (const int size : choices.micro_batch)
            add({mesh, size, schedule, chunks, sequence, recompute, shards});
        }
      }
    }
  }
  return layouts;
}

std::vector<Layout> leanest_layouts_on(const proto::Config& config, const ModelSpec& model, const Mesh& mesh,
                                       Purpose purpose) {
  if (mesh_obstacle(config, model, mesh)) return {};
  const proto::ParallelConfig& pins = config.parallel();
  const Choices choices = choices_on(config, model, mesh, purpose);
  const auto [schedule, chunks] = choices.schedule.front();
  const Layout layout{mesh,
                      choices.micro_batch.front(),
                      schedule,
                      chunks,
                      choices.sequence.back(),
                      choices.recompute.back(),
                      choices.shard_optimizer.back(),
                      mesh.tensor > 1 ? std::max(1, pins.tensor_chunks()) : 1};
  // With few layers, what FSDP gathers can be more than it saves.
  std::vector<Layout> layouts = with_weights_sharded(pins, layout, purpose, mesh.size());
  if (layouts.empty() || !pins_sharded_weights(pins)) layouts.insert(layouts.begin(), layout);
  return layouts;
}

std::vector<Layout> with_weights_sharded(const proto::ParallelConfig& pins, const Layout& layout,
                                         Purpose purpose, int ranks_a_host) {
  const Mesh& mesh = layout.mesh;
  const bool is_next_step =
      pins_sharded_weights(pins) || layout.shard_optimizer || purpose == Purpose::evaluate;
  if (mesh.copies() == 1 || layout.shards_weights() || !allows_sharded_weights(pins) || !is_next_step)
    return {};
  if (pins.has_weight_shards()) return {sharded_over(layout, pins.weight_shards())};
  std::vector layouts{sharded_over(layout, mesh.copies())};
  const int on_a_host =
      ranks_a_host % mesh.tensor == 0 ? std::gcd(mesh.copies(), ranks_a_host / mesh.tensor) : 1;
  if (1 < on_a_host && on_a_host < mesh.copies()) layouts.push_back(sharded_over(layout, on_a_host));
  return layouts;
}

}  // namespace kerf
