// The planner's predictions for the built-in clusters, against step times that others have published.
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <map>

#include "coordinator/config/reader.h"
#include "coordinator/planner/cluster_file.h"
#include "coordinator/planner/planner.h"
#include "coordinator/setup/backend_choice.h"
#include "core/median.h"
#include "tests/support/configs.h"
#include "tests/support/files.h"

namespace kerf::test {
namespace {

proto::Plan plan_published(const nlohmann::json& run) {
  const proto::Cluster cluster =
      resized(open_cluster(run.at("cluster"), proto::PRECISION_AUTO), run.at("ranks"));
  const std::vector<std::string> keys = run.at("keys");
  proto::Config config =
      choose_backend(read_config(Scratch().write("empty.yaml", "{}"), keys), cluster).config;
  config.mutable_model()->set_max_positions(config.data().seq_len());
  return make_plan(config, size_model(config.model()), cluster);
}

struct Misses {
  double median = 0;
  double worst = 0;
};

// Prints the rows of docs/planning.md's tables.
Misses misses_of(const std::string& group) {
  std::vector<double> misses;
  for (const auto& run :
       nlohmann::json::parse(read_file(KERF_SOURCE_DIR "/tests/fixtures/published_runs.json"))) {
    if (run.at("group") != group) continue;
    const proto::Plan plan = plan_published(run);
    const double published = run.at("step_seconds");
    const double miss = plan.step_seconds() / published - 1;
    misses.push_back(std::abs(miss));
    fmt::print(
        "| {} | {:.4g} | {:.4g} | {:+.0f}% | micro-batch {}, {} chunks, recompute {}; {:.3g} + {:.3g} + "
        "{:.3g} s |\n",
        run.at("name").get<std::string>(), published, plan.step_seconds(), 100 * miss, plan.micro_batch(),
        plan.chunks(), plan.recompute(), plan.seconds().compute(), plan.seconds().communication(),
        plan.seconds().bubble());
  }
  std::ranges::sort(misses);
  const Misses found{(misses.at(misses.size() / 2) + misses.at((misses.size() - 1) / 2)) / 2, misses.back()};
  fmt::print("{}: median {:.1f}%, worst {:.1f}%\n", group, 100 * found.median, 100 * found.worst);
  return found;
}

TEST(PublishedRuns, OfMegatronOnH100sArePredicted) {
  const Misses misses = misses_of("megatron-h100");
  EXPECT_LE(misses.median, 0.10);
  EXPECT_LE(misses.worst, 0.20);
}

TEST(PublishedRuns, OfMegatronOnA100sArePredicted) {
  const Misses misses = misses_of("korthikanti-a100");
  EXPECT_LE(misses.median, 0.20);
  EXPECT_LE(misses.worst, 0.30);
}

// kerf's all-to-all moves more rows than Megatron's, so this is a check of scale alone.
TEST(PublishedRuns, WithExpertsArePredicted) {
  EXPECT_LE(misses_of("experts").worst, 0.30);
}

// Each run is the fastest of its (tensor, pipeline) pair. The regret is how much longer than the best of them
// the one took that kerf predicts to be the fastest. This prints the rows of docs/planning.md's table.
TEST(PublishedSweeps, AreRankedWithLittleRegret) {
  std::vector<double> regrets;
  for (const auto& sweep :
       nlohmann::json::parse(read_file(KERF_SOURCE_DIR "/tests/fixtures/published_sweeps.json"))) {
    std::map<double, double> published;  // by the prediction
    double best = HUGE_VAL;
    for (const auto& run : sweep.at("runs")) {
      best = std::min<double>(best, run.at("step_seconds"));
      nlohmann::json whole = sweep;
      whole["keys"].insert(whole["keys"].end(), run.at("keys").begin(), run.at("keys").end());
      try {
        published[plan_published(whole).step_seconds()] = run.at("step_seconds");
      } catch (const InputError& refusal) {
        fmt::print("refused {}: {}\n", run.at("keys").dump(), refusal.what());
      }
    }
    ASSERT_GE(published.size(), 2) << sweep.at("name");
    const auto [predicted, taken] = *published.begin();
    fmt::print("| {} | {} of {} | {:+.1f}% | {:+.0f}% |\n", sweep.at("name").get<std::string>(),
               published.size(), sweep.at("runs").size(), 100 * regrets.emplace_back(taken / best - 1),
               100 * (predicted / taken - 1));
  }
  EXPECT_LE(median_of(regrets), 0.05);
}

// An 8B model on one node. A card with very many SMs would not miss those that NCCL takes.
TEST(SharedSms, CostTimeOnEachAxisButOnlyWhereExchangesOverlap) {
  for (const char* axis : {"tensor", "data", "pipeline"}) {
    const auto seconds = [&](int sm_count, bool overlaps) {
      proto::Cluster cluster = open_cluster("dgx-h100", proto::PRECISION_AUTO);
      for (proto::RankResources& rank : *cluster.mutable_ranks()) rank.mutable_gpu()->set_sm_count(sm_count);
      const std::string text = fmt::format(
          "{{model: {{layers: 32, width: 4096, vocab: 32000, max_positions: 2048}}, data: {{seq_len: 2048}}, "
          "train: {{batch: 8}},"
          "parallel: {{{}: 8, micro_batch: 1, recompute: none, sequence: false, shard_optimizer: {}, "
          "overlap: {}}}}}",
          axis, std::string_view(axis) == "data", overlaps);
      const proto::Config config =
          choose_backend(read_config(Scratch().write("run.yaml", text), {}), cluster).config;
      return make_plan(config, size_model(config.model()), cluster).step_seconds();
    };
    const double most = std::string_view(axis) == "pipeline" ? 132.0 / 128 : 132.0 / 116;
    EXPECT_THAT(seconds(132, true) / seconds(1'000'000, true),
                testing::AllOf(testing::Gt(1.005), testing::Lt(most)))
        << axis;
    EXPECT_EQ(seconds(132, false), seconds(1'000'000, false)) << axis;
  }
}

// Inside a host the all-gather takes a few milliseconds, and a long forward pass would miss NCCL's SMs for
// longer.
TEST(SharedSms, AreNotKeptFromALongForwardPassForAShortAllGather) {
  const auto overlaps = [](int micro_batch) {
    const proto::Cluster cluster = open_cluster("dgx-h100", proto::PRECISION_AUTO);
    const std::string text = fmt::format(
        "{{model: {{layers: 24, width: 1024, vocab: 32000, max_positions: 1024}}, data: {{seq_len: 1024}}, "
        "train: {{batch: 512}}, parallel: {{data: 8, micro_batch: {}, shard_optimizer: true}}}}",
        micro_batch);
    const proto::Config config =
        choose_backend(read_config(Scratch().write("run.yaml", text), {}), cluster).config;
    return make_plan(config, size_model(config.model()), cluster).overlaps_all_gather();
  };
  EXPECT_TRUE(overlaps(4));
  EXPECT_FALSE(overlaps(64));
}

TEST(Muon, IsPricedOnceAcrossTheRanksAndSavesAMoment) {
  const auto plan_for = [](int ranks, const std::string& kind) {
    return plan_published({{"cluster", "dgx-h100"},
                           {"ranks", ranks},
                           {"keys",
                            {"model.layers=16", "model.width=2048", "model.vocab=32000", "data.seq_len=2048",
                             "train.batch=8", "parallel.micro_batch=1", "parallel.shard_optimizer=false",
                             fmt::format("parallel.data={}", ranks), "optimizer.kind=" + kind}}});
  };
  const auto extra = [&](int ranks) {
    return plan_for(ranks, "muon").seconds().compute() - plan_for(ranks, "adamw").seconds().compute();
  };
  // Five iterations on a square matrix take 30 n^3 FLOPs, and the layers have at least 64 of those.
  EXPECT_GT(extra(1), 64 * 30 * std::pow(2048, 3) / 989e12);
  EXPECT_NEAR(extra(8) / extra(1), 1.0 / 8, 0.05);
  const proto::Plan adamw = plan_for(1, "adamw");
  EXPECT_GT(adamw.peak_bytes() - plan_for(1, "muon").peak_bytes(), 3 * adamw.parameters());
}

// These come from many trainers, some without flash attention.
TEST(PublishedRuns, OfOtherTrainersArePredicted) {
  EXPECT_LE(misses_of("other").median, 0.20);
}

}  // namespace
}  // namespace kerf::test
