#include "coordinator/planner/planner.h"

#include <fmt/format.h>

#include <algorithm>

#include "checkpoint/stored_model.h"
#include "coordinator/planner/shortfall.h"
#include "coordinator/planner/snapshot.h"
#include "coordinator/planner/stage_cuts.h"
#include "coordinator/planner/step_time.h"
#include "coordinator/planner/verdict.h"
#include "core/error.h"
#include "core/units.h"
#include "data/batch_ramp.h"

namespace kerf {
namespace {

void check_heads_fit_gpus(const ModelSpec& model) {
  constexpr int kWidestHead = 256;  // what the attention kernel's tiles have room for in shared memory
  const auto check = [&](int64_t size, const std::string& keys) {
    if (size <= kWidestHead) return;
    throw InputError(
        "{} is more than the {} that attention on a GPU allows; make the heads narrower, or set "
        "train.device=cpu",
        keys, kWidestHead);
  };
  for (int64_t layer = 0; layer < model.layers(); ++layer) {
    const int64_t size = key_dim(model, layer_of(model, layer));
    const int64_t rope_dims = size - model.head_dim();
    check(size, fmt::format("model.head_dim={}{}", model.head_dim(),
                            rope_dims > 0 ? fmt::format(" plus model.rope.dims={}", rope_dims) : ""));
  }
  check(value_dim(model), fmt::format("model.value_dim={}", value_dim(model)));
}

void check_possible(const proto::Config& config, const ModelSpec& model, int ranks) {
  if (is_on_gpus(config)) check_heads_fit_gpus(model);
  if (config.train().exact() && !is_on_gpus(config) && compute_type(config) == DType::bfloat16) {
    throw InputError(
        "train.exact needs train.dtype=float32 on a CPU: its bf16 matmuls are oneDNN's, whose order of sums "
        "depends on their shapes");
  }
  check_pins(config.parallel(), ranks);
  const std::vector<Mesh> meshes = meshes_matching(config.parallel(), ranks);
  if (std::ranges::any_of(meshes, [&](const Mesh& mesh) { return !mesh_obstacle(config, model, mesh); }))
    return;
  throw InputError("no layout fits {}: {}{}", counted(ranks, "rank"),
                   meshes.size() > 1 ? "for example, " : "",
                   mesh_obstacle(config, model, meshes.front()).value_or(""));
}

// In matmuls, on one rank that recomputes nothing.
double step_flops(const proto::Config& config, const ModelSpec& model, Purpose purpose) {
  const std::vector<int64_t> first_like = first_like_units(model);
  double flops = 0;
  for (int64_t unit = 0; unit < std::ssize(first_like); ++unit) {
    if (first_like[unit] != unit) continue;
    StageOptions options = training_options(config, {}, {unit, unit + 1}, {});
    options.training = purpose == Purpose::train;
    const Program program = compile_stage(model, options);
    flops += program.cost(program.all()).flops * static_cast<double>(std::ranges::count(first_like, unit));
  }
  return flops * config.train().batch();
}

// The first rank of the first stage is the coordinator's.
void add_commit_bytes(int64_t bytes, proto::Plan& plan) {
  proto::PipelineRank& first = *plan.mutable_pipeline_ranks(0);
  first.set_other_bytes(first.other_bytes() + bytes);
  first.set_total_bytes(first.total_bytes() + bytes);
  plan.set_peak_bytes(std::max(plan.peak_bytes(), first.total_bytes()));
}

proto::Plan write_up(Estimator& estimator, const Arrangement& chosen, const proto::Cluster& cluster,
                     const std::string& reason) {
  const proto::Config& config = estimator.config();
  const ModelSpec& model = estimator.model();
  proto::Plan plan = predict(estimator, chosen);
  proto::Config saving = config;
  if (estimator.purpose() == Purpose::evaluate) saving.mutable_checkpoint()->set_background(false);
  plan_snapshots(saving, cluster, plan);
  add_commit_bytes(estimator.commit_bytes(chosen.layout), plan);
  plan.set_reason(reason);
  plan.set_ranks(estimator.ranks());
  for (const int threads : threads_of(config, cluster)) plan.add_threads(threads);
  const ParameterCounts counts = parameter_counts(model);
  plan.set_parameters(counts.total);
  if (model.experts() > 0) {
    plan.set_active_parameters(counts.active);
    plan.set_experts(model.experts());
    plan.set_expert_width(model.expert_width());
  }
  plan.set_layers(model.layers());
  plan.set_width(model.width());
  plan.set_heads(model.heads());
  plan.set_kv_heads(model.kv_heads());
  plan.set_head_dim(model.head_dim());
  plan.set_ffn_width(model.ffn_width());
  plan.set_vocab(model.vocab());
  plan.set_step_flops(step_flops(config, model, estimator.purpose()));
  plan.set_measured(estimator.speeds().measured);
  plan.set_step_seconds_basis(estimator.speeds().basis);
  plan.set_tokens_per_second(static_cast<double>(config.train().batch()) * config.data().seq_len() /
                             plan.step_seconds());
  plan.set_train_seconds(plan.step_seconds() *
                         whole_steps_in(config.train(), {1, config.train().steps() + 1}));
  plan.set_checkpoint_bytes(checkpoint_bytes(model, uses_muon(config)));
  return plan;
}

// Whether each key of the layout is pinned as it was, or to what was chosen for it then.
bool pins_agree(const proto::ParallelConfig& pins, const proto::Manifest& manifest) {
  proto::ParallelConfig chosen;
  Layout::of(manifest.config().parallel()).write_to(chosen);
  std::vector<const google::protobuf::FieldDescriptor*> keys;
  const auto* reflection = proto::ParallelConfig::GetReflection();
  reflection->ListFields(chosen, &keys);
  const auto agrees = [&](const google::protobuf::FieldDescriptor* key) {
    const bool was_pinned = reflection->HasField(manifest.pinned(), key);
    if (!reflection->HasField(pins, key)) return !was_pinned;
    const std::string value = proto::text_of(pins, key);
    return value == proto::text_of(chosen, key) ||
           (was_pinned && value == proto::text_of(manifest.pinned(), key));
  };
  const int shards = Layout::of(manifest.config().parallel()).mesh.weight_shards;
  return std::ranges::all_of(keys, agrees) && (!pins.has_weight_shards() || pins.weight_shards() == shards) &&
         pins.max_deferred() == manifest.config().parallel().max_deferred();
}

// None if the manifest has none, or they do not cover the model.
Cuts stored_cuts(const proto::Manifest& manifest, const Layout& layout, const ModelSpec& model) {
  Cuts cuts;
  for (const int units : manifest.stage_units())
    cuts.push_back(Range{0, units}.shifted(cuts.empty() ? 0 : cuts.back().end));
  const bool is_whole = std::ssize(cuts) == layout.stages() && cuts.back().end == all_units(model).end &&
                        std::ranges::none_of(cuts, &Range::empty);
  return is_whole ? cuts : Cuts{};
}

std::optional<proto::Plan> keep_plan(const proto::Job& job, const proto::Manifest& manifest,
                                     const proto::Cluster& cluster) {
  const proto::Config& before = manifest.config();
  const proto::Config& now = job.config();
  const Layout layout = Layout::of(before.parallel());
  if (layout.mesh.size() != cluster.ranks_size() || !pins_agree(now.parallel(), manifest) ||
      before.train().batch() != now.train().batch() || layout.mesh.data > least_batch(now.train()) ||
      before.data().seq_len() != now.data().seq_len() || before.train().device() != now.train().device() ||
      before.train().dtype() != now.train().dtype() || before.train().exact() != now.train().exact()) {
    return std::nullopt;
  }
  Estimator estimator(now, job.model(), cluster, Purpose::train);
  Cuts cuts = stored_cuts(manifest, layout, job.model());
  if (cuts.empty()) cuts = cut_for_time(estimator.trial_of(layout));
  const Arrangement kept = estimator.arrange(layout, cuts);
  if (estimator.load_of(kept, Room::all).share_of(Room::all) > 1) return std::nullopt;
  return write_up(estimator, kept, cluster, "kept from the checkpoint");
}

}  // namespace

proto::Plan make_plan(const proto::Config& config, const ModelSpec& model, const proto::Cluster& cluster,
                      Purpose purpose) {
  check_possible(config, model, cluster.ranks_size());
  const bool pinned = is_pinned(config.parallel());
  Estimator chooser(config, model, pinned ? without_speeds(cluster) : cluster, purpose);
  Ranking ranking = rank_layouts(chooser, Room::comfortable);
  bool is_tight = ranking.best.empty();
  if (is_tight || ranking.best.front().layout.shards_weights()) {
    // FSDP nearly always leaves room, but over a slow link that is not worth its price.
    constexpr double kMostTimeForRoom = 1.25;
    Ranking tight = rank_layouts(
        chooser, Room::all, is_tight ? HUGE_VAL : score_of(chooser, ranking.best.front()) / kMostTimeForRoom);
    is_tight = is_tight || !tight.best.empty();
    if (is_tight) ranking = std::move(tight);
  }
  if (ranking.best.empty()) throw InputError("{}", describe_shortfall(chooser, cluster));

  std::string reason = pinned
                           ? "pinned by the config"
                           : fmt::format("the fastest that fits, of {}", counted(ranking.layouts, "layout"));
  if (is_tight) reason += ", with little memory to spare";
  if (pinned) {
    Estimator predictor(config, model, cluster, purpose);
    return write_up(predictor, ranking.best.front(), cluster, reason);
  }
  proto::Plan plan = write_up(chooser, ranking.best.front(), cluster, reason);
  add_runners_up(chooser, ranking, plan);
  return plan;
}

proto::Plan plan_resume(const proto::Job& job, const proto::Manifest& stored, const proto::Cluster& cluster) {
  std::optional<proto::Plan> kept = keep_plan(job, stored, cluster);
  return kept ? *std::move(kept) : make_plan(job.config(), job.model(), cluster);
}

proto::Config config_as_run(const proto::Job& job) {
  const proto::ParallelConfig& pins = job.config().parallel();
  Layout layout = Layout::of(job.plan());
  // The plan has them off where they have no effect.
  layout.sequence = layout.sequence || pins.sequence();
  layout.shard_optimizer = layout.shard_optimizer || pins.shard_optimizer();
  proto::Config config = job.config();
  layout.write_to(*config.mutable_parallel());
  if (pins.shard_weights()) config.mutable_parallel()->set_shard_weights(true);
  return config;
}

void record_plan(const proto::Job& job, proto::Manifest& manifest) {
  *manifest.mutable_config() = config_as_run(job);
  *manifest.mutable_pinned() = job.config().parallel();
  for (const proto::Stage& stage : job.plan().stages()) manifest.add_stage_units(stage.units());
}

std::vector<std::string> hardware_notes(const proto::Job& job, const proto::Cluster& cluster) {
  const proto::Config& config = job.config();
  std::vector<std::string> notes = slow_host_notes(config, cluster);
  if (const int tensor = job.plan().tensor(); tensor_groups_span_hosts(tensor, cluster)) {
    notes.push_back(fmt::format(
        "a tensor group spans hosts, which is slow; give each host a multiple of parallel.tensor={} ranks",
        tensor));
  }
  const proto::ParallelConfig& pins = config.parallel();
  if (pins.has_tensor() && pins.has_pipeline() && pins.has_data() && !pins.has_context() &&
      job.plan().context() > 1) {
    notes.push_back(
        fmt::format("the pinned degrees leave ranks over, so each sequence is cut over {}; set "
                    "parallel.context to say so",
                    job.plan().context()));
  }
  if (pins.shard_weights() && !job.plan().shard_weights())
    notes.emplace_back("parallel.shard_weights has no effect, as context x data is 1");
  if (pins.tensor_chunks() > 1 && job.plan().tensor() == 1)
    notes.emplace_back("parallel.tensor_chunks has no effect, as tensor is 1");
  return notes;
}

}  // namespace kerf
