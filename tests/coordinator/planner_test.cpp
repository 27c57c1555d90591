#include "coordinator/planner/planner.h"

#include <numeric>
#include <regex>

#include "coordinator/planner/known_clusters.h"
#include "coordinator/planner/layout.h"
#include "coordinator/planner/rank_memory.h"
#include "coordinator/planner/replanning.h"
#include "coordinator/planner/search.h"
#include "coordinator/planner/stage_cuts.h"
#include "coordinator/planner/step_time.h"
#include "model/graph/cpu_workspace.h"
#include "model/partition.h"
#include "proto/account.h"
#include "tests/support/configs.h"
#include "tests/support/files.h"
#include "tests/support/property.h"

namespace kerf::test {
namespace {

using testing::HasSubstr;

// With a core for each rank, and the nominal speeds as if they had been measured.
proto::Cluster hosts_of(int hosts, int ranks_each = 1, double host_bytes = 1e12) {
  proto::Cluster cluster = nominal_cluster(proto::DEVICE_CPU, proto::PRECISION_FLOAT32);
  const proto::RankResources nominal = cluster.ranks(0);
  cluster.clear_ranks();
  cluster.set_measured(true);
  for (int index = 0; index < hosts * ranks_each; ++index) {
    proto::RankResources& rank = *cluster.add_ranks() = nominal;
    rank.set_host(fmt::format("h{}", index / ranks_each));
    rank.add_cpus(index % ranks_each);
    rank.set_host_memory_bytes(static_cast<int64_t>(host_bytes));
  }
  return cluster;
}

proto::Cluster with_network(proto::Cluster cluster, double bytes_per_second) {
  cluster.mutable_between_hosts()->set_bytes_per_second(bytes_per_second);
  cluster.mutable_between_hosts()->set_collective_bytes_per_second(bytes_per_second);
  cluster.mutable_between_hosts()->set_busy_share(std::min(1.0, bytes_per_second / 2e9));
  return cluster;
}

proto::Config config_of(const std::string& keys) {
  auto config = from_text<proto::Config>("data { seq_len: 64 } " + keys);
  if (!config.has_checkpoint()) config.mutable_checkpoint()->set_every(0);  // so that there is no snapshot
  return config;
}

proto::Plan plan_on(const std::string& sizes, const std::string& keys, const proto::Cluster& cluster,
                    Purpose purpose = Purpose::train) {
  return make_plan(config_of(keys), model_of(sizes), cluster, purpose);
}

proto::Plan plan_for(const std::string& sizes, const std::string& keys, int ranks, double host_bytes = 1e12,
                     Purpose purpose = Purpose::train) {
  return plan_on(sizes, keys, hosts_of(ranks, 1, host_bytes), purpose);
}

std::vector<int> degrees(const proto::Plan& plan) {
  return {plan.tensor(), plan.pipeline(), plan.data()};
}

constexpr const char* kSmall = "layers: 4 width: 128 heads: 4 vocab: 256";
constexpr const char* kDeep = "layers: 16 width: 1024 vocab: 256";

TEST(Planner, SpreadsExpertsWhereTheirGradientsWouldCostMoreThanTheTokens) {
  const auto plan = [](int batch) {
    return plan_on("layers: 2 width: 512 vocab: 256 experts: 32",
                   fmt::format("train {{ batch: {} }} parallel {{ data: 4 }}", batch),
                   with_network(hosts_of(4), 1e8));
  };
  EXPECT_EQ(plan(8).expert(), 4);
  EXPECT_EQ(plan(65536).expert(), 1);
  EXPECT_LT(plan(8).active_parameters(), plan(8).parameters() / 8);
}

TEST(Planner, CountsWeightsAloneForEvaluation) {
  const std::string keys = "parallel { micro_batch: 1 }";
  const proto::Plan training = plan_for(kSmall, keys, 1);
  const double weights_twice =
      static_cast<double>(8 * training.parameters() + process_bytes({}) + 4 * cpu::kMatmulThreadFloats);
  const proto::Plan plan = plan_for(kSmall, keys, 1, weights_twice, Purpose::evaluate);
  EXPECT_EQ(plan.pipeline_ranks(0).state_bytes(), 4 * plan.parameters());
  EXPECT_LT(2 * plan.pipeline_ranks(0).activation_bytes(), training.pipeline_ranks(0).activation_bytes());
  EXPECT_THAT([&] { plan_for(kSmall, keys, 1, weights_twice); }, RefusedWith("does not fit in memory"));
}

TEST(StageCuts, HaveTheCheapestDearestPart) {
  EXPECT_TRUE(holds([] {
    std::vector<double> costs(pick(3, 12));
    for (double& cost : costs) cost = pick(0, 20);
    const std::array<double, 3> slowness{1, 1.0 * pick(1, 3), 1};
    const auto cost_of_part = [&](int part, Range range) {
      return slowness.at(part) * std::accumulate(costs.begin() + range.begin, costs.begin() + range.end, 0.0);
    };
    const auto dearest = [&](const std::vector<Range>& parts) {
      return std::max({cost_of_part(0, parts[0]), cost_of_part(1, parts[1]), cost_of_part(2, parts[2])});
    };
    const int64_t count = std::ssize(costs);
    const std::vector<Range> cuts = cut_by_cost(count, 3, cost_of_part);
    RC_ASSERT(cuts[0].begin == 0 && cuts[0].end == cuts[1].begin && cuts[1].end == cuts[2].begin &&
              cuts[2].end == count);
    RC_ASSERT(std::ranges::none_of(cuts, &Range::empty));
    for (int64_t a = 1; a < count; ++a) {
      for (int64_t b = a + 1; b < count; ++b)
        RC_ASSERT(dearest(cuts) <= dearest({{0, a}, {a, b}, {b, count}}));
    }
  }));
}

TEST(Planner, CountsTheHeadWhenItCutsStages) {
  const auto units = [](int vocab) {
    return Partition::of(plan_for(fmt::format("layers: 8 width: 128 vocab: {}", vocab),
                                  "parallel { pipeline: 2 micro_batch: 1 chunks: 1 }", 2))
        .stages;
  };
  EXPECT_EQ(units(256), (std::vector<Range>{{0, 5}, {5, 10}}));
  EXPECT_EQ(units(8000), (std::vector<Range>{{0, 7}, {7, 10}}));
  EXPECT_EQ(units(50000), (std::vector<Range>{{0, 9}, {9, 10}}));
}

TEST(Planner, HonoursPinsAndChoosesTheRest) {
  EXPECT_EQ(degrees(plan_for(kSmall, "train { batch: 600 }", 6)), (std::vector{1, 1, 6}));
  EXPECT_EQ(degrees(plan_for(kSmall, "train { batch: 600 } parallel { tensor: 2 }", 6)),
            (std::vector{2, 1, 3}));
  EXPECT_EQ(degrees(plan_for(kSmall, "parallel { data: 1 }", 8)), (std::vector{2, 4, 1}));
  EXPECT_EQ(plan_for(kSmall, "train { batch: 5 } parallel { data: 2 micro_batch: 9 }", 2).micro_batch(), 3);
  const proto::Plan plan = plan_for(kSmall,
                                    "parallel { tensor: 2 data: 2 sequence: true recompute: RECOMPUTE_FULL "
                                    "chunks: 2 shard_optimizer: false }",
                                    8);
  EXPECT_TRUE(plan.sequence() && !plan.shard_optimizer());
  EXPECT_EQ(plan.recompute() + plan.schedule() + std::to_string(plan.stages_size()), "fullinterleaved4");
}

TEST(Planner, PipelinesADeepModelOverASlowLinkAndSlicesAWideOneOnAFastOne) {
  const proto::Plan deep = plan_on(kDeep, "", with_network(hosts_of(2), 12e6));
  EXPECT_EQ(degrees(deep), (std::vector{1, 2, 1}));
  ASSERT_EQ(deep.runners_up_size(), 2);
  for (const proto::Plan& loser : deep.runners_up())
    EXPECT_THAT(loser.reason(), HasSubstr("from more communication"));
  const proto::Plan wide = plan_on("layers: 2 width: 2048 vocab: 256", "train { batch: 2 }", hosts_of(1, 2));
  EXPECT_EQ(degrees(wide), (std::vector{2, 1, 1}));
  EXPECT_TRUE(wide.measured());
  EXPECT_NEAR(wide.seconds().compute() + wide.seconds().communication(), wide.step_seconds(), 1e-12);
}

TEST(Planner, PlansAPinnedRunWhateverWasMeasured) {
  const std::string keys = "parallel { tensor: 1 pipeline: 2 data: 1 micro_batch: 1 }";
  proto::Cluster odd = with_network(hosts_of(2), 1e5);
  odd.mutable_ranks(1)->mutable_rates()->mutable_product()->set_flops_per_second(1e10);
  const proto::Plan usual = plan_on(kDeep, keys, hosts_of(2));
  const proto::Plan plan = plan_on(kDeep, keys, odd);
  EXPECT_EQ(plan.schedule(), usual.schedule());
  EXPECT_EQ(Partition::of(plan).stages, Partition::of(usual).stages);
  EXPECT_GT(plan.step_seconds(), 2 * usual.step_seconds());
}

TEST(Planner, NamesASlowHostAndGivesItFewerLayers) {
  proto::Cluster cluster = hosts_of(3);
  cluster.mutable_ranks(1)->mutable_rates()->mutable_product()->set_flops_per_second(25e9);
  proto::Job job;
  *job.mutable_config() = config_of("train { batch: 64 threads: 1 } parallel { pipeline: 3 chunks: 1 }");
  *job.mutable_model() = model_of(kDeep);
  *job.mutable_plan() = make_plan(job.config(), job.model(), cluster);
  EXPECT_LE(job.plan().stages(1).units(), 3);
  EXPECT_THAT(hardware_notes(job, cluster), testing::ElementsAre(HasSubstr("h1 is slow")));
  EXPECT_THAT(hardware_notes(job, hosts_of(3)), testing::IsEmpty());
}

TEST(Planner, SavesMemoryOnlyWhenItMust) {
  const auto plan_in = [](double host_bytes) {
    return plan_for("layers: 16 width: 256 vocab: 256", "parallel { micro_batch: 16 tensor: 1 }", 1,
                    host_bytes);
  };
  proto::Plan plan = plan_in(1e12);
  EXPECT_EQ(plan.recompute(), "none");
  for (const char* next : {"selective", "full"}) {
    const proto::Plan before = std::exchange(plan, plan_in(1.24 * static_cast<double>(plan.peak_bytes())));
    EXPECT_EQ(plan.recompute(), next);
    EXPECT_GT(plan.step_seconds(), before.step_seconds());
  }
  EXPECT_THAT(plan.runners_up().at(plan.runners_up_size() - 1).reason(), HasSubstr("faster, but needs"));
  EXPECT_THAT(plan_in(static_cast<double>(plan.peak_bytes())).reason(), HasSubstr("little memory to spare"));
}

TEST(Planner, CountsASnapshotWhereItIsNeededAndFits) {
  const std::string keys = "parallel { micro_batch: 1 shard_optimizer: false data: 2 } ";
  const proto::Plan plain = plan_for(kDeep, keys, 2);
  const proto::Plan roomy = plan_for(kDeep, keys + "checkpoint { every: 10 }", 2);
  EXPECT_TRUE(roomy.background_saves() && !plain.background_saves());
  EXPECT_NEAR(static_cast<double>(roomy.peak_bytes() - plain.peak_bytes()) /
                  static_cast<double>(plain.checkpoint_bytes()),
              0.5, 0.02);
  const double tight = 1.3 * static_cast<double>(plain.peak_bytes());
  EXPECT_EQ(plan_for(kDeep, keys + "checkpoint { every: 10 }", 2, tight).peak_bytes(), plain.peak_bytes());
  EXPECT_THAT([&] { plan_for(kDeep, keys + "checkpoint { background: true }", 2, tight); },
              RefusedWith("checkpoint.background=true needs"));
}

TEST(Planner, CutsByMemoryWhenTheEvenCutDoesNotFit) {
  // The embedding takes no time, but as much memory as all the layers.
  const std::string sizes = "layers: 8 width: 256 vocab: 25000";
  const std::string keys = "parallel { pipeline: 2 micro_batch: 1 schedule: PIPELINE_SCHEDULE_1F1B }";
  const proto::Plan roomy = plan_for(sizes, keys, 2);
  const proto::Plan tight = plan_for(sizes, keys, 2, 0.9 * static_cast<double>(roomy.peak_bytes()));
  EXPECT_LT(tight.stages(0).units(), roomy.stages(0).units());
}

TEST(Planner, GivesASmallHostFewerLayers) {
  proto::Cluster cluster = hosts_of(2, 1, 3.4e9);
  cluster.mutable_ranks(1)->set_host_memory_bytes(1'000'000'000);
  EXPECT_LE(plan_on(kDeep, "", cluster).pipeline_ranks(1).total_bytes(), 1'000'000'000);
}

TEST(Planner, CompletesALinkThatIsHalfDescribed) {
  proto::Cluster cluster = with_network(hosts_of(2), 1e7);
  const double seconds = plan_on(kSmall, "parallel { data: 2 }", cluster).step_seconds();
  cluster.mutable_between_hosts()->clear_collective_bytes_per_second();
  EXPECT_EQ(plan_on(kSmall, "parallel { data: 2 }", cluster).step_seconds(), seconds);
}

TEST(Planner, TimesAnEndlessScheduleByItsPeriod) {
  const auto seconds_a_sample = [](int batch) {
    const std::string keys = fmt::format(
        "train {{ batch: {} }} parallel {{ pipeline: 2 micro_batch: 1 schedule: PIPELINE_SCHEDULE_1F1B }}",
        batch);
    return plan_for(kSmall, keys, 2).step_seconds() / batch;
  };
  EXPECT_NEAR(seconds_a_sample(16'000'000) / seconds_a_sample(2000), 1, 0.002);
}

TEST(StageCuts, OfVeryManyThingsFollowEachPartsSpeed) {
  const auto cost = [](int part, Range things) { return static_cast<double>((part + 1) * things.size()); };
  EXPECT_EQ(cut_by_cost(1100, 3, cost), (Cuts{{0, 600}, {600, 900}, {900, 1100}}));
}

TEST(Planner, SaysByHowMuchItMissesAndTheFewestRanksThatFit) {
  constexpr double kHostBytes = 4e8;
  std::string message;
  try {
    plan_for(kDeep, "", 2, kHostBytes);
  } catch (const InputError& refusal) {
    message = refusal.what();
  }
  std::smatch found;
  ASSERT_TRUE(std::regex_search(
      message, found, std::regex("GiB more than the 381 MiB there. It would fit on ([0-9]+) ranks")))
      << message;
  const int fewest = std::stoi(found[1]);
  EXPECT_LE(plan_for(kDeep, "", fewest, kHostBytes).peak_bytes(), kHostBytes);
  for (int ranks = 3; ranks < fewest; ++ranks)
    EXPECT_THROW(plan_for(kDeep, "", ranks, kHostBytes), InputError) << ranks;
  EXPECT_THAT([&] { plan_for(kDeep, "parallel { data: 16 shard_weights: false }", 16, kHostBytes); },
              RefusedWith("In place of the pinned keys, parallel.tensor="));
  EXPECT_THAT([&] { plan_for(kDeep, "", 2, 1e7); }, RefusedWith("Nor would it fit"));
}

// The bounds only save work: trying every layout finds none that is better.
TEST(Search, FindsWhatTryingEveryLayoutFinds) {
  EXPECT_TRUE(holds(
      [&] {
        const ModelSpec model =
            model_of(fmt::format("layers: {} width: {} heads: 4 vocab: {} tie_embeddings: {}", pick(3, 6),
                                 128 * pick(1, 8), 100 << pick(0, 8), pick(0, 1)));
        const auto bytes = static_cast<double>(pick(6, 20) * count_parameters(model) + 2 * process_bytes({}));
        const proto::Cluster cluster = with_network(hosts_of(2, pick(1, 2), bytes), 1e7 * (1 << pick(0, 9)));
        Estimator estimator(config_of(fmt::format("train {{ batch: {} }}", pick(1, 9))), model, cluster,
                            Purpose::train);
        double best = std::numeric_limits<double>::infinity();
        for (const Mesh& mesh : meshes_to_try(estimator.config(), model, cluster.ranks_size())) {
          for (const Layout& layout :
               layouts_on(estimator.config(), model, mesh, Purpose::train, estimator.ranks_a_host())) {
            const Trial trial = estimator.trial_of(layout);
            const Cuts cuts = cut_for_time(trial);
            const double share =
                estimator.load_of(estimator.arrange(layout, cuts), Room::all).share_of(Room::all);
            RC_ASSERT(estimator.least_share(layout, Room::all) <= share);
            RC_ASSERT(estimator.least_share(trial, cuts, Room::all) <= share);
            if (share <= 1) best = std::min(best, score_of(estimator, layout, step_seconds(trial, cuts)));
          }
        }
        const Ranking ranking = rank_layouts(estimator, Room::all);
        if (std::isinf(best)) return;
        const Arrangement& found = ranking.best.at(0);
        RC_ASSERT(score_of(estimator, found.layout,
                           step_seconds(estimator.trial_of(found.layout), found.cuts)) <= best * 1.001);
      },
      12));
}

TEST(Planner, SaysWhyALayoutCannotBe) {
  EXPECT_THAT([] { plan_for(kSmall, "parallel { tensor: 2 data: 2 }", 6); },
              RefusedWith("parallel.tensor=2, parallel.data=2 does not fit 6 ranks"));
  EXPECT_THAT([] { plan_for(kSmall, "parallel { tensor: 8 }", 8); }, RefusedWith("more than model.heads=4"));
  EXPECT_THAT([] { plan_for(kSmall, "parallel { pipeline: 6 }", 6); },
              RefusedWith("more stages than 4 layers"));
  EXPECT_THAT([] { plan_for(kSmall, "parallel { context: 1 }", 17); },
              RefusedWith("no layout fits 17 ranks"));
  EXPECT_THAT([] { plan_for(kSmall, "parallel { context: 65 }", 65); },
              RefusedWith("more than data.seq_len=64"));
  EXPECT_THAT([] { plan_for(kSmall, "parallel { data: 4 weight_shards: 3 }", 4); },
              RefusedWith("weight_shards=3 does not divide"));
  EXPECT_THAT([] { plan_for(kSmall, "parallel { shard_weights: false weight_shards: 2 }", 4); },
              RefusedWith("contradicts parallel.shard_weights=false"));
  EXPECT_THAT([] { plan_for(kSmall, "parallel { tensor: 1 pipeline: 2 data: 1 }", 4); },
              RefusedWith("is only 2; raise parallel.data"));
  EXPECT_THAT([] { plan_for(kSmall, "parallel { pipeline: 3 chunks: 2 }", 3); },
              RefusedWith("with parallel.chunks=2 is more stages"));
  EXPECT_THAT([] { plan_for(kSmall, "parallel { chunks: 2 schedule: PIPELINE_SCHEDULE_GPIPE }", 2); },
              RefusedWith("needs parallel.schedule=interleaved"));
  EXPECT_THAT([] { plan_for(kSmall, "parallel { max_deferred: 2 schedule: PIPELINE_SCHEDULE_1F1B }", 2); },
              RefusedWith("without parallel.schedule=zero_bubble"));
}

TEST(Planner, CountsWhatEachSettingSaves) {
  const auto first_rank = [](const std::string& keys) {
    proto::Config config = config_of("");
    Layout{{2, 2, 4}}.write_to(*config.mutable_parallel());
    config.mutable_parallel()->MergeFrom(from_text<proto::ParallelConfig>(keys));
    return make_plan(config, model_of("layers: 8 width: 128 heads: 4 vocab: 256"), hosts_of(16))
        .pipeline_ranks(0);
  };
  const proto::PipelineRank plain = first_rank("");
  EXPECT_EQ(plain.state_bytes(), 16 * plain.parameters());
  EXPECT_NEAR(static_cast<double>(first_rank("shard_optimizer: true").state_bytes()) /
                  static_cast<double>(plain.parameters()),
              8 + 8.0 / 4, 0.02);
  int64_t before = first_rank("schedule: PIPELINE_SCHEDULE_GPIPE").activation_bytes();
  for (const char* keys : {"", "sequence: true", "sequence: true recompute: RECOMPUTE_SELECTIVE",
                           "sequence: true recompute: RECOMPUTE_FULL"}) {
    const int64_t bytes = first_rank(keys).activation_bytes();
    EXPECT_LT(bytes, std::exchange(before, bytes)) << keys;
  }
}

TEST(Planner, ShardsWeightsOnlyIfNothingElseFitsAndThenOnAHostIfThatIsEnough) {
  const auto shards = [](double bytes_a_parameter, const std::string& keys = "") {
    const double host =
        4 * (bytes_a_parameter * static_cast<double>(count_parameters(model_of(kDeep))) + 6e7) / 0.8;
    return plan_on(kDeep, "parallel { data: 8 " + keys + " }", with_network(hosts_of(2, 4, host), 1e8))
        .weight_shards();
  };
  EXPECT_EQ(shards(10), 1);
  EXPECT_EQ(shards(6), 4);
  EXPECT_EQ(shards(3.5), 8);
  EXPECT_EQ(shards(20, "shard_weights: true shard_optimizer: false"), 4);
  EXPECT_THROW(shards(6, "shard_weights: false"), InputError);
}

TEST(Planner, TakesNominalSpeedsIfHalfTheProbesWereUnsteady) {
  proto::Cluster cluster = with_network(hosts_of(4), 1e9);
  const auto basis = [&] { return plan_on(kSmall, "train { batch: 8 }", cluster).step_seconds_basis(); };
  EXPECT_EQ(basis(), "measured: kernels and links as probed");
  cluster.mutable_ranks(1)->mutable_rates()->set_passes(6);
  cluster.mutable_ranks(1)->mutable_rates()->set_unsteady(true);
  EXPECT_THAT(basis(), testing::StartsWith("measured: kernels and links as probed, in 6 passes"));
  cluster.mutable_ranks(2)->mutable_rates()->set_unsteady(true);
  EXPECT_THAT(basis(), testing::StartsWith("not measured: nominal speeds for a CPU, as the probe kept"));
}

TEST(Planner, NamesABetterLayoutOnceStepsShowASlowLink) {
  const proto::Cluster probed = with_network(hosts_of(2), 1e11);
  proto::Job job;
  *job.mutable_config() = config_of("train { batch: 8 }");
  *job.mutable_model() = model_of("layers: 12 width: 512 heads: 4 vocab: 256");
  *job.mutable_plan() = make_plan(job.config(), job.model(), probed);
  ASSERT_EQ(job.plan().pipeline(), 1);
  proto::Account measured = job.plan().seconds();
  EXPECT_EQ(replan_for(measured, job, probed), std::nullopt);
  proto::add_scaled(measured, job.plan().seconds(), 2);
  EXPECT_THAT(replan_for(measured, job, probed),
              testing::Optional(testing::ContainsRegex("kernels took 3 times .* no other layout")));
  measured.set_communication(10 * measured.compute());
  EXPECT_THAT(replan_for(measured, job, probed),
              testing::Optional(testing::HasSubstr("resume with parallel.tensor=1 parallel.pipeline=2")));
}

TEST(Planner, AdvisesTurningOffWhatThePresentLayoutHasOn) {
  const Layout better{.mesh = {1, 2, 4}, .schedule = proto::PIPELINE_SCHEDULE_ZERO_BUBBLE};
  const Layout present{.mesh = {1, 2, 4, 1, 4}, .recompute = proto::RECOMPUTE_FULL, .shard_optimizer = true};
  EXPECT_THAT(kerf::keys_of(better, present),
              testing::EndsWith("micro_batch=1 parallel.shard_optimizer=false parallel.shard_weights=false "
                                "parallel.recompute=none parallel.schedule=zero_bubble"));
}

TEST(Planner, CutsASequenceThatIsLongOrThatNothingElseCanShare) {
  const auto context = [](int seq_len, const std::string& keys, int ranks) {
    auto config = config_of("train { batch: 1 } " + keys);
    config.mutable_data()->set_seq_len(seq_len);
    return make_plan(config, model_of(kSmall), with_network(hosts_of(ranks), 1e7)).context();
  };
  EXPECT_EQ(context(32768, "", 2), 2);
  EXPECT_EQ(context(64, "", 2), 1);
  EXPECT_EQ(context(64, "", 17), 17);
  EXPECT_EQ(context(64, "parallel { shard_weights: true }", 2), 2);
  EXPECT_EQ(context(512, "parallel { tensor: 1 pipeline: 1 data: 1 }", 2), 2);
  EXPECT_EQ(context(32768, "parallel { tensor: 2 pipeline: 1 data: 1 }", 2), 1);
}

TEST(Planner, ChunksTensorCollectivesOnlyBetweenHosts) {
  const auto plan = [](const proto::Cluster& cluster, const std::string& keys = "") {
    return plan_on(kDeep, "parallel { tensor: 2 micro_batch: 8 " + keys + " }", with_network(cluster, 1e8));
  };
  EXPECT_EQ(plan(hosts_of(1, 2)).tensor_chunks(), 1);
  EXPECT_EQ(plan(hosts_of(2)).tensor_chunks(), 4);
  EXPECT_LT(plan(hosts_of(2)).seconds().communication(),
            0.9 * plan(hosts_of(2), "tensor_chunks: 1").seconds().communication());
}

// On a slow network that takes no time from the ranks, and with one micro-batch, so that all else is equal.
TEST(Planner, ChargesForCopiedKvHeadsAndHidesTheAllGather) {
  proto::Cluster cluster = with_network(hosts_of(2), 3e8);
  cluster.mutable_between_hosts()->set_busy_share(0);
  const auto waiting = [&](const std::string& kv_heads, const std::string& keys) {
    return plan_on("layers: 8 width: 512 heads: 4 vocab: 256 kv_heads: " + kv_heads,
                   "train { batch: 128 } parallel { pipeline: 1 sequence: false recompute: RECOMPUTE_NONE " +
                       keys + " }",
                   cluster)
        .seconds()
        .communication();
  };
  const std::string sliced = "tensor: 2 micro_batch: 128 overlap: false";
  const double copied_bytes = 8 * 2 * 128 * 512 * 4;  // layers, k and v, a head's weights
  const double latency = cluster.between_hosts().latency_seconds();
  EXPECT_NEAR(waiting("1", sliced) - waiting("2", sliced), copied_bytes / 3e8 + 8 * 2 * 2 * latency, 1e-6);

  const std::string sharded = "data: 2 micro_batch: 64 shard_optimizer: true";
  EXPECT_LT(waiting("4", sharded), 0.2 * waiting("4", sharded + " overlap: false"));
}

TEST(Planner, KeepsTensorGroupsOnOneHost) {
  const proto::Cluster cluster = with_network(hosts_of(2, 3), 1e8);
  EXPECT_EQ(degrees(plan_on(kSmall, "parallel { data: 1 }", cluster)), (std::vector{3, 2, 1}));
  EXPECT_TRUE(tensor_groups_span_hosts(2, cluster));
}

}  // namespace
}  // namespace kerf::test
