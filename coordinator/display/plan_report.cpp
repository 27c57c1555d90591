#include "coordinator/display/plan_report.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "checkpoint/save_steps.h"
#include "coordinator/display/overview.h"
#include "coordinator/display/rank_map.h"
#include "core/spelling.h"
#include "core/units.h"
#include "data/batch_ramp.h"
#include "model/sizing_notes.h"
#include "model/stage.h"

namespace kerf {
namespace {

std::string describe_ratios(const ModelSpec& model, const proto::ModelConfig& keys) {
  const double width = model.width();
  const bool is_missed =
      keys.has_aspect_ratio() && misses_aspect_ratio(width / model.layers(), keys.aspect_ratio());
  return fmt::format("ratios  width / layers {:.4g}{}, ffn / width {:.3g}, heads x size / width {:.3g}",
                     std::round(10 * width / model.layers()) / 10,
                     is_missed ? fmt::format(" ({} could not be met)", keys.aspect_ratio()) : "",
                     active_ffn_width(model) / width, model.heads() * model.head_dim() / width);
}

// In two lines if it is long, cut after a comma.
Lines wrapped(const std::string& line) {
  constexpr size_t kColumns = 110;
  if (line.size() <= kColumns) return {line};
  const size_t cut = line.rfind(", ", kColumns - 1) + 1;
  return {line.substr(0, cut), "       " + line.substr(cut)};
}

Lines describe_step(const proto::Plan& plan) {
  constexpr double kBarColumns = 40;
  std::vector<Row> rows;
  for (const auto& [name, seconds] : {std::pair{"compute", plan.seconds().compute()},
                                      {"communication", plan.seconds().communication()},
                                      {"bubble", plan.seconds().bubble()}}) {
    const double share = std::clamp(seconds / plan.step_seconds(), 0.0, 1.0);
    rows.push_back({name, format_seconds(seconds), fmt::format("{:.0f}%", 100 * share),
                    std::string(std::lround(kBarColumns * share), '#')});
  }
  Lines lines{fmt::format("step    {} predicted, or {} tokens/s", format_seconds(plan.step_seconds()),
                          format_count(std::llround(plan.tokens_per_second())))};
  if (plan.has_gpu_hours())
    lines[0] +=
        fmt::format(", {} a GPU", format_count(std::llround(plan.tokens_per_second() / plan.ranks())));
  if (plan.has_peak_share()) lines[0] += fmt::format(", at {:.0f}% MFU", 100 * plan.peak_share());
  append(lines, tabulate("", "<>><", rows));
  lines.push_back("basis   " + describe_basis(plan));
  return lines;
}

Lines describe_finish(const proto::Job& job) {
  const proto::Config& config = job.config();
  const int steps = std::max(0, config.train().steps() - job.start().step());
  const Range left = Range{0, steps}.shifted(job.start().step() + 1);
  const int64_t evaluations = job.plan().has_eval_seconds() ? evaluations_in(config.train(), left) : 0;
  const double seconds = whole_steps_in(config.train(), left) * job.plan().step_seconds() +
                         static_cast<double>(evaluations) * job.plan().eval_seconds();
  Lines lines{fmt::format(
      "finish  {} for {}{} of {} x {} tokens{}; a checkpoint takes {}", format_duration(seconds),
      counted(steps, "step"), job.has_resume_from() ? " more" : "", config.train().batch(),
      config.data().seq_len(), evaluations > 0 ? ", with " + counted(evaluations, "evaluation") : "",
      format_bytes(job.plan().checkpoint_bytes()))};
  if (job.plan().has_gpu_hours()) {
    const double hours = seconds * job.plan().ranks() / 3600;
    lines.push_back(
        fmt::format("cost    {} GPU-hours, for {} tokens",
                    hours < 100 ? fmt::format("{:.3g}", hours) : format_count(std::llround(hours)),
                    format_count(samples_in(config.train(), left) * config.data().seq_len())));
  }
  return lines;
}

Lines describe_runners_up(const proto::Plan& plan) {
  if (plan.runners_up().empty()) return {};
  std::vector<Row> rows{layout_heading(), layout_cells(plan)};
  rows[0].emplace_back("");
  rows[1].emplace_back("chosen");
  for (const proto::Plan& other : plan.runners_up())
    rows.emplace_back(layout_cells(other)).push_back(other.reason());
  return tabulate("others", "<><<>><", rows);
}

}  // namespace

std::string describe_cluster(const proto::Cluster& cluster, const proto::Config& config) {
  std::set<std::string_view> hosts;
  for (const proto::RankResources& rank : cluster.ranks()) hosts.insert(rank.host());
  const std::string& gpu = cluster.ranks(0).gpu().name();
  return fmt::format("cluster {}: {} on {}, {} in {}{}", cluster.has_name() ? cluster.name() : "this machine",
                     counted(cluster.ranks_size(), "rank"), counted(std::ssize(hosts), "host"),
                     is_on_gpus(config) ? (gpu.empty() ? "GPUs" : gpu) : "CPUs",
                     name_of(compute_type(config)), config.train().exact() ? "; sums are exact" : "");
}

std::string describe_launch(const proto::Job& job, const proto::Cluster& cluster,
                            std::vector<std::string> words) {
  if (job.config().data().train().empty()) words.emplace_back("data.train=YOUR_DATA");
  proto::ParallelConfig layout;
  Layout::of(job.plan()).write_to(layout);
  const auto adds = [&](const std::string& key, bool has_effect) {
    const auto* field = proto::ParallelConfig::descriptor()->FindFieldByName(key);
    if (has_effect && !proto::ParallelConfig::GetReflection()->HasField(job.config().parallel(), field))
      words.push_back(fmt::format("parallel.{}={}", key, proto::text_of(layout, field)));
  };
  const Mesh mesh = mesh_of(job.plan());
  for (const char* key : {"tensor", "pipeline", "data"}) adds(key, mesh.size() > 1);
  adds("context", mesh.context > 1);
  adds("expert", job.model().experts() > 0 && mesh.copies() > 1);
  for (const char* key : {"micro_batch", "recompute"}) adds(key, true);
  adds("schedule", mesh.pipeline > 1);
  adds("chunks", layout.chunks() > 1);
  for (const char* key : {"sequence", "tensor_chunks"}) adds(key, mesh.tensor > 1);
  adds("shard_optimizer", mesh.copies() > 1 && !layout.shard_weights());
  adds("shard_weights", mesh.copies() > 1);
  adds("weight_shards", Layout::of(job.plan()).is_hybrid_sharded());
  std::ranges::transform(words, words.begin(), shell_word);
  const bool has_hosts = cluster.ranks(0).host() != cluster.ranks(mesh.size() - 1).host();
  return fmt::format("launch  {}kerf train {}",
                     mesh.size() > 1 ? fmt::format("mpirun -np {} {}--bind-to none ", mesh.size(),
                                                   has_hosts ? "--hostfile hosts " : "")
                                     : "",
                     fmt::join(words, " "));
}

Row layout_heading() {
  return {"t x c x p x d", "micro", "schedule", "savings", "step", "memory"};
}

Row layout_cells(const proto::Plan& plan) {
  Row savings;
  if (plan.expert() > 1) savings.push_back(fmt::format("expert {}", plan.expert()));
  if (plan.sequence()) savings.emplace_back("sequence");
  if (plan.shard_weights()) {
    savings.push_back(Layout::of(plan).is_hybrid_sharded() ? fmt::format("HSDP {}", plan.weight_shards())
                                                           : "FSDP");
  } else if (plan.shard_optimizer()) {
    savings.emplace_back("ZeRO-1");
  }
  if (plan.tensor_chunks() > 1) savings.emplace_back("chunked");
  if (plan.recompute() != "none") savings.push_back(plan.recompute());
  const std::string chunks = plan.chunks() > 1 ? fmt::format(" x {}", plan.chunks()) : "";
  return {fmt::format("{} x {} x {} x {}", plan.tensor(), plan.context(), plan.pipeline(), plan.data()),
          fmt::to_string(plan.micro_batch()),
          plan.pipeline() > 1 ? plan.schedule() + chunks : "-",
          savings.empty() ? "-" : fmt::to_string(fmt::join(savings, ",")),
          format_seconds(plan.step_seconds()),
          format_bytes(plan.peak_bytes())};
}

Lines report_plan(const proto::Job& job, const proto::Cluster& cluster) {
  const proto::Plan& plan = job.plan();
  Lines lines = describe_model(job);
  append(lines,
         {describe_ratios(job.model(), job.config().model()), describe_cluster(cluster, job.config())});
  if (job.has_resume_from())
    lines.push_back(fmt::format("start   after step {}, from {}", job.start().step(), job.resume_from()));
  lines.emplace_back();
  append(lines, wrapped(describe_layout(plan)));
  append(lines, map_ranks(job, cluster));
  lines.emplace_back();
  append(lines, map_memory(job));
  append(lines, {fmt::format("        the fullest {} has {:.0f}% of its memory in use",
                             is_on_gpus(job.config()) ? "GPU" : "host", 100 * plan.memory_share()),
                 ""});
  append(lines, describe_step(plan));
  append(lines, describe_finish(job));
  append(lines, {"", "why     " + plan.reason()});
  append(lines, describe_runners_up(plan));
  return lines;
}

}  // namespace kerf
