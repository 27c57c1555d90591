#include "coordinator/display/rank_map.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/units.h"
#include "model/partition.h"
#include "model/slices.h"
#include "model/stage.h"

namespace kerf {
namespace {

constexpr int kMostMapRows = 8;
constexpr int kMostMemoryRows = 16;

std::string inclusive(Range range) {
  return range.size() == 1 ? fmt::to_string(range.begin) : fmt::format("{}-{}", range.begin, range.end - 1);
}

// The least and the most of `size` over some indices, as in "16 heads" or "4-5 heads".
template <class Size>
std::string spread(Range indices, Size size, std::string_view singular) {
  std::vector<int64_t> sizes;
  for (int64_t index = indices.begin; index < indices.end; ++index)
    sizes.push_back(size(static_cast<int>(index)));
  const auto [least, most] = std::ranges::minmax(sizes);
  return least == most ? counted(most, singular) : fmt::format("{}-{}", least, counted(most, singular));
}

class RankMap {
 public:
  explicit RankMap(const proto::Job& job)
      : model_(job.model()),
        plan_(job.plan()),
        partition_(Partition::of(plan_, job.config())),
        mesh_(partition_.mesh) {}

  // A stage's replicas and context ranks work on the same weights, so they share a row.
  Lines rank_by_rank(const proto::Cluster& cluster) const {
    std::vector<Row> rows{{"rank", "host", "holds", "heads", "KV heads", "ffn", "vocabulary", "memory"}};
    for (int stage = 0; stage < mesh_.pipeline; ++stage) {
      for (int tensor_rank = 0; tensor_rank < mesh_.tensor; ++tensor_rank)
        rows.push_back(describe_holders(cluster, {.stage = stage, .tensor_rank = tensor_rank}));
    }
    return tabulate("", "<<<<<<<<", rows);
  }

  Lines stage_by_stage(const proto::Cluster& cluster) const {
    std::vector<Row> rows{{"stage", "ranks", "hosts", "holds", "memory"}};
    for (const Range stages : folded(kMostMapRows)) {
      const Range ranks = stages.scaled(int64_t{mesh_.tensor} * mesh_.copies());
      const std::string& first = cluster.ranks(static_cast<int>(ranks.begin)).host();
      const std::string& last = cluster.ranks(static_cast<int>(ranks.end) - 1).host();
      rows.push_back({inclusive(stages), inclusive(ranks),
                      first == last ? first : fmt::format("{} .. {}", first, last), describe_stages(stages),
                      format_bytes(fullest(stages).total_bytes())});
    }
    Lines lines = tabulate("", "<<<<<", rows);
    if (mesh_.tensor > 1) lines.push_back(describe_tensor_ranks());
    return lines;
  }

  // On GPUs a snapshot is the one thing that lies in the host's memory.
  Lines memory(bool on_gpus) const {
    const bool has_snapshot =
        std::ranges::any_of(plan_.pipeline_ranks(), &proto::PipelineRank::snapshot_bytes);
    std::vector<Row> rows{{"stage", "weights", "gradients", "optimizer", "activations", "other", "total"}};
    if (has_snapshot && !on_gpus) rows[0].insert(rows[0].end() - 1, "snapshot");
    for (const Range stages : folded(kMostMemoryRows)) {
      const proto::PipelineRank& rank = fullest(stages);
      Row& row = rows.emplace_back(Row{inclusive(stages) + (stages.size() > 1 ? ", fullest" : "")});
      for (const int64_t bytes : {rank.weight_bytes(), rank.gradient_bytes(), rank.optimizer_bytes(),
                                  rank.activation_bytes(), rank.other_bytes()})
        row.push_back(format_bytes(bytes));
      if (has_snapshot && !on_gpus) row.push_back(format_bytes(rank.snapshot_bytes()));
      row.push_back(format_bytes(rank.total_bytes()));
    }
    Lines lines = tabulate("memory", "<" + std::string(rows[0].size() - 1, '>'), rows);
    if (has_snapshot && on_gpus) {
      const auto most =
          std::ranges::max_element(plan_.pipeline_ranks(), {}, &proto::PipelineRank::snapshot_bytes);
      lines.push_back(
          fmt::format("        apart from that, saving takes a snapshot of up to {} a rank in host memory",
                      format_bytes(most->snapshot_bytes())));
    }
    return lines;
  }

  std::string describe_stage(int stage) const {
    Row layers;
    for (const Range units : partition_.chunks_of(stage)) {
      if (const Range held = layers_in(model_, units); !held.empty()) layers.push_back(inclusive(held));
    }
    if (layers.size() > 4) layers = {layers[0], layers[1], "..", layers.back()};
    Row parts;
    if (stage == 0) parts.emplace_back("embedding");
    if (!layers.empty())
      parts.push_back(fmt::format("layer{} {}", layers_of(stage) == 1 ? "" : "s", fmt::join(layers, ", ")));
    if (stage + 1 == mesh_.pipeline) parts.emplace_back("head");
    return fmt::to_string(fmt::join(parts, ", "));
  }

 private:
  int64_t layers_of(int stage) const {
    int64_t layers = 0;
    for (const Range units : partition_.chunks_of(stage)) layers += layers_in(model_, units).size();
    return layers;
  }

  // Runs of pipeline ranks. The first and the last stand alone, as they hold the embedding and the head.
  std::vector<Range> folded(int most_rows) const {
    const int last = mesh_.pipeline - 1;
    std::vector<Range> runs;
    for (int stage = 0; stage <= last; ++stage) {
      if (last >= most_rows && stage > 1 && stage < last && layers_of(stage) == layers_of(stage - 1)) {
        ++runs.back().end;
      } else {
        runs.push_back({stage, stage + 1});
      }
    }
    if (std::ssize(runs) <= most_rows) return runs;
    return {runs.front(), {1, last}, runs.back()};
  }

  const proto::PipelineRank& fullest(Range stages) const {
    const auto first = plan_.pipeline_ranks().begin();
    return *std::ranges::max_element(first + stages.begin, first + stages.end, {},
                                     &proto::PipelineRank::total_bytes);
  }

  std::string describe_stages(Range stages) const {
    if (stages.size() == 1) return describe_stage(static_cast<int>(stages.begin));
    const std::string each = spread(stages, [&](int stage) { return layers_of(stage); }, "layer") + " each";
    if (plan_.chunks() > 1) return fmt::format("{}, in {} chunks", each, plan_.chunks());
    const Range units{partition_.stages[stages.begin].begin, partition_.stages[stages.end - 1].end};
    return fmt::format("layers {}: {}", inclusive(layers_in(model_, units)), each);
  }

  std::string describe_tensor_ranks() const {
    const auto each = [&](Range Slices::* part, std::string_view singular) {
      const auto size = [&](int tensor_rank) {
        return (slices_of(model_, partition_.tensor_rank_of({.tensor_rank = tensor_rank})).*part).size();
      };
      return spread({0, mesh_.tensor}, size, singular);
    };
    return fmt::format("        rank r is tensor rank r % {}: {}, {}, {} and {}", mesh_.tensor,
                       each(&Slices::heads, "head"), each(&Slices::kv_heads, "KV head"),
                       each(shown_ffn(model_), "ffn column"), each(&Slices::vocab, "vocabulary row"));
  }

  Row describe_holders(const proto::Cluster& cluster, Coordinate at) const {
    const std::vector<int> ranks = mesh_.group(Axis::data, at);
    const std::string& host = cluster.ranks(ranks.front()).host();
    const bool one_host =
        std::ranges::all_of(ranks, [&](int rank) { return cluster.ranks(rank).host() == host; });
    const Slices slices = slices_of(model_, partition_.tensor_rank_of(at));
    const bool has_layers = layers_of(at.stage) > 0;
    const bool has_table = at.stage == 0 || at.stage + 1 == mesh_.pipeline;
    return {ranks.size() <= 4 ? fmt::to_string(fmt::join(ranks, ","))
                              : fmt::format("{},{},..,{}", ranks[0], ranks[1], ranks.back()),
            one_host ? host : host + ",..",
            describe_stage(at.stage),
            has_layers ? inclusive(slices.heads) : "-",
            has_layers ? inclusive(slices.kv_heads) : "-",
            has_layers ? inclusive(slices.*shown_ffn(model_)) : "-",
            has_table ? inclusive(slices.vocab) : "-",
            format_bytes(plan_.pipeline_ranks(at.stage).total_bytes())};
  }

  const ModelSpec& model_;
  const proto::Plan& plan_;
  Partition partition_;
  Mesh mesh_;
};

}  // namespace

Lines map_ranks(const proto::Job& job, const proto::Cluster& cluster) {
  const RankMap map(job);
  return job.plan().tensor() * job.plan().pipeline() <= kMostMapRows ? map.rank_by_rank(cluster)
                                                                     : map.stage_by_stage(cluster);
}

Lines map_memory(const proto::Job& job) {
  return RankMap(job).memory(is_on_gpus(job.config()));
}

std::string describe_pipeline_rank(const proto::Job& job, int rank) {
  return RankMap(job).describe_stage(rank);
}

}  // namespace kerf
