#include "coordinator/display/overview.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "coordinator/display/rank_map.h"
#include "coordinator/setup/evaluations.h"
#include "coordinator/watch/hardware.h"
#include "core/units.h"
#include "data/samples.h"
#include "model/lora.h"
#include "model/stage.h"

namespace kerf {
namespace {

std::string describe_switches(const ModelSpec& model) {
  const auto word = [&](const char* key) {
    return proto::text_of(model, ModelSpec::descriptor()->FindFieldByName(key));
  };
  Row parts{fmt::format("{} norms ({})", word("norm"), word("norm_placement")), word("block") + " blocks",
            word("activation"), "position " + word("position")};
  if (model.latent()) parts.push_back(fmt::format("latent attention of rank {}", model.kv_rank()));
  if (model.attention_sinks()) parts.emplace_back("attention sinks");
  if (model.window() > 0) parts.push_back(fmt::format("window {}", model.window()));
  if (model.stride() > 0) parts.push_back(fmt::format("stride {}", model.stride()));
  if (model.pattern_size() > 1) parts.emplace_back("a pattern of layers");
  const double dropout =
      std::max({model.embedding_dropout(), model.attention_dropout(), model.branch_dropout()});
  if (dropout > 0) parts.push_back(fmt::format("dropout {}", dropout));
  return fmt::format("design  {}: {}", word("preset"), fmt::join(parts, ", "));
}

std::string describe_experts(const ModelSpec& model) {
  Row parts{
      fmt::format("{} of width {}", model.experts(), model.expert_width()),
      fmt::format("{} a token by {}", model.experts_per_token(), proto::word_for(model.router_scores()))};
  if (model.expert_groups() > 1)
    parts.back() += fmt::format(" from {} of {} groups", model.groups_per_token(), model.expert_groups());
  if (model.shared_expert_width() > 0)
    parts.push_back(fmt::format("a shared one of width {}", model.shared_expert_width()));
  return fmt::format("experts {}, in {}; {} parameters are active", fmt::join(parts, ", "),
                     counted(count_expert_layers(model), "layer"),
                     format_count(parameter_counts(model).active));
}

std::string describe_lora(const ModelSpec& model) {
  const proto::LoraConfig& lora = model.lora();
  return fmt::format(
      "adapter LoRA of rank {} and alpha {} on {}{}: {} parameters are trained, and the rest frozen",
      lora.rank(), lora.alpha(),
      fmt::join(proto::words_of(lora, proto::LoraConfig::descriptor()->FindFieldByName("targets")), ", "),
      lora.dropout() > 0 ? fmt::format(", with dropout {}", lora.dropout()) : "",
      format_count(count_parameters(model) - count_parameters(without_adapter(model))));
}

std::string describe_settings(const proto::Plan& plan) {
  Row parts{fmt::format("tensor {}{} x pipeline {} x data {}, micro-batch {}", plan.tensor(),
                        plan.context() > 1 ? fmt::format(" x context {}", plan.context()) : "",
                        plan.pipeline(), plan.data(), plan.micro_batch())};
  if (plan.pipeline() > 1) {
    parts.push_back(fmt::format("{}{} with a bubble of {:.0f}%", plan.schedule(),
                                plan.chunks() > 1 ? fmt::format(" in {} chunks", plan.chunks()) : "",
                                100 * plan.bubble()));
  }
  if (plan.expert() > 1) parts.push_back(fmt::format("experts spread over {}", plan.expert()));
  if (plan.sequence()) parts.emplace_back("sequence-parallel");
  if (plan.recompute() != "none") parts.push_back(plan.recompute() + " recomputation");
  if (plan.tensor_chunks() > 1) parts.push_back(fmt::format("{} tensor chunks", plan.tensor_chunks()));
  if (plan.shard_weights()) {
    const bool is_hybrid = Layout::of(plan).is_hybrid_sharded();
    parts.push_back(
        fmt::format("weights sharded over {} ({})", plan.weight_shards(), is_hybrid ? "HSDP" : "FSDP"));
  } else if (plan.shard_optimizer()) {
    parts.emplace_back("sharded optimizer (ZeRO-1)");
  }
  return fmt::to_string(fmt::join(parts, ", "));
}

int64_t samples_left(const proto::Job& job) {
  return samples_in(job.config().train(), {job.start().step() + 1, job.config().train().steps() + 1});
}

// What each source will have given by the end of train.steps.
Lines describe_blend(const proto::Job& job) {
  if (job.train_sources().empty()) return {};
  const proto::DataConfig& data = job.config().data();
  const Blend blend(weights_of(data.train()));
  const int64_t end = job.start().samples() + samples_left(job);
  const std::vector<int64_t> consumed = consumed_before(end, blend, job.start().blend_start());
  std::vector<Row> rows{{"share", "tokens", "to read", "epochs", "source"}};
  for (int i = 0; i < job.train_sources_size(); ++i) {
    const int64_t tokens = job.train_sources(i).tokens();
    const int64_t per_epoch = std::max<int64_t>(1, samples_among(tokens, data.seq_len()));
    rows.push_back({fmt::format("{:.3g}%", 100 * blend.share_of(i)), format_count(tokens),
                    format_count(consumed[i] * data.seq_len()),
                    fmt::format("{:.2f}", static_cast<double>(consumed[i]) / static_cast<double>(per_epoch)),
                    data.train(i).path()});
  }
  return tabulate("blend", ">>>><", rows);
}

}  // namespace

std::string describe_layout(const proto::Plan& plan) {
  return fmt::format("layout  {} = {}", counted(mesh_of(plan).size(), "rank"), describe_settings(plan));
}

Lines describe_model(const proto::Job& job) {
  const ModelSpec& model = job.model();
  Lines lines{
      fmt::format(
          "model   {} parameters: {} of width {}, {} ({} KV) of size {}{}, vocabulary {}{}",
          format_count(job.plan().parameters()), counted(model.layers(), "layer"), model.width(),
          counted(model.heads(), "head"), model.kv_heads(), model.head_dim(),
          count_expert_layers(model) < model.layers() ? fmt::format(", ffn {}", model.ffn_width()) : "",
          model.vocab(), model.tie_embeddings() ? " (tied)" : ""),
      describe_switches(model)};
  if (model.experts() > 0) lines.push_back(describe_experts(model));
  if (has_adapter(model)) lines.push_back(describe_lora(model));
  return lines;
}

std::string describe_basis(const proto::Plan& plan) {
  constexpr std::string_view kLabel = "not measured";
  const std::string& basis = plan.step_seconds_basis();
  return plan.measured() || basis.starts_with(kLabel) ? basis : fmt::format("{}: {}", kLabel, basis);
}

Lines describe_job(const proto::Job& job, const proto::Cluster& cluster) {
  const proto::Config& config = job.config();
  Lines lines = describe_model(job);
  lines.push_back(
      fmt::format("data    {} tokens{}; {} of {} x {} make {:.2f} epochs{}", format_count(job.train_tokens()),
                  job.validation_tokens() > 0
                      ? fmt::format(", and {} for validation", format_count(job.validation_tokens()))
                      : "",
                  counted(config.train().steps(), "step"), config.train().batch(), config.data().seq_len(),
                  static_cast<double>(job.start().tokens() + samples_left(job) * config.data().seq_len()) /
                      static_cast<double>(job.train_tokens()),
                  config.data().mask_documents() ? "; documents are masked" : ""));
  if (const auto& start = job.tokenizer().start().ids(); !start.empty())
    lines.back() += fmt::format("; documents start with the id {}", fmt::join(start, ", "));
  if (config.train().has_ramp_steps())
    lines.push_back(fmt::format("ramp    the batch grows from {} to {} over the first {}",
                                config.train().first_batch(), config.train().batch(),
                                counted(config.train().ramp_steps(), "step")));
  append(lines, describe_blend(job));
  if (uses_muon(config)) lines.emplace_back("update  Muon for the layers' matrices, and AdamW for the rest");
  lines.push_back(describe_hardware(cluster, config));
  lines.push_back(describe_layout(job.plan()));
  append(lines, map_ranks(job, cluster));

  const proto::Plan& plan = job.plan();
  if (plan.has_reason()) lines.push_back("why     " + plan.reason());
  if (!plan.runners_up().empty()) {
    const proto::Plan& next = plan.runners_up(0);
    lines.push_back(fmt::format("next    {}: {}", describe_settings(next), next.reason()));
  }
  lines.push_back(fmt::format("expect  {} a step, and {} on the fullest rank; {}",
                              format_seconds(plan.step_seconds()), format_bytes(plan.peak_bytes()),
                              describe_basis(plan)));
  if (const auto evaluations = describe_evaluations(job)) lines.push_back(*evaluations);
  return lines;
}

}  // namespace kerf
