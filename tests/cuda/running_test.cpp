// What the CUDA back end chooses and refuses, how it fails, and the commands besides train.

#include "tests/cuda/on_doubles.h"

namespace kerf::test {
namespace {

using testing::HasSubstr;

TEST_F(OnDoubles, TheLogSaysWhichAttentionRunsAndWhy) {
  const Words keys = bfloat16 + Words{"model.head_dim=8"};
  EXPECT_THAT(bench.train("library", {}, keys),
              HasSubstr("cuDNN attention (its backward pass is not deterministic"));
  EXPECT_THAT(bench.train("own", {}, keys + Words{"train.attention=kerf"}),
              HasSubstr("own attention (train.attention=kerf, or train.exact)"));
  EXPECT_EQ(bench.results("library"), bench.results("own"))
      << "the double of cuDNN was told of other tensors";
  EXPECT_THAT(bench.train("exact", {}, keys + float32), HasSubstr("own attention (cuDNN has no float32"));
  EXPECT_THAT(bench.train("wide", {}, keys + Words{"model.head_dim=136", "train.steps=1"}),
              HasSubstr("cuDNN refuses the case"));
}

// The double does our own kernels' arithmetic, so any difference is in what it was told.
TEST_F(OnDoubles, CudnnIsToldOfWindowsCapsAndTensorsThatLieApart) {
  const Words small =
      bfloat16 + Words{"model.layers=1", "train.steps=1", "train.batch=2", "data.validation=~"};
  const auto log_of = [&](const std::string& name, const Words& keys) {
    bench.train(name + " without", {}, small + keys + Words{"train.attention=kerf"});
    std::string log = bench.train(name, {}, small + keys);
    EXPECT_EQ(bench.results(name), bench.results(name + " without")) << name;
    return log;
  };
  EXPECT_THAT(
      log_of("normed", {"model.head_dim=8", "model.window=5", "model.attention_cap=2", "model.qk_norm=head"}),
      testing::AllOf(HasSubstr("cuDNN attention (its backward"), testing::Not(HasSubstr("own attention"))));
  EXPECT_THAT(
      log_of("latent", {"model.latent=true", "model.heads=2", "model.head_dim=128", "model.rope.dims=64"}),
      testing::AllOf(HasSubstr("cuDNN attention forward"), HasSubstr("refuses the case's backward pass")));
}

TEST_F(OnDoubles, AStepHasOneHostWaitAndNoAllocation) {
  set_up({"KERF_DOUBLE_GPUS=4", "KERF_DOUBLE_COUNTS=1"});
  const Words lean{"parallel.sequence=true", "parallel.shard_optimizer=true", "parallel.recompute=selective",
                   "parallel.schedule=zero_bubble", "model.layers=1"};
  const Words packed{"data.mask_documents=true", "data.eod=7", "model.head_dim=8"};
  for (const auto& layout : {std::pair{Mesh{2, 2, 1}, packed}, std::pair{Mesh{2, 1, 2}, lean}}) {
    const auto counts = [&](int steps) {
      const auto& [mesh, keys] = layout;
      const std::string log =
          bench.train(fmt::format("{} steps on {} replicas", steps, mesh.data), mesh,
                      bfloat16 + keys + Words{fmt::format("train.steps={}", steps), "data.validation=~"});
      return std::array{total_in(log, "host waits"), total_in(log, "allocations")};
    };
    counts(2);  // which may have the self-check's too
    const auto [waits, allocations] = counts(1);
    EXPECT_THAT(counts(4), testing::ElementsAre(waits + int64_t{3} * 4, allocations));
  }
}

TEST_F(OnDoubles, TheProbeRunsOverNcclAndThroughTheHost) {
  for (const auto& [cards, busy_share] : {std::pair{"2", 0.1}, {"1", 1.0}}) {
    set_up({std::string("KERF_DOUBLE_GPUS=") + cards});
    bench.train(cards, {1, 1, 2}, bfloat16 + Words{"parallel.micro_batch=~", "train.steps=1"});
    const auto cluster = nlohmann::json::parse(read_file(bench.scratch().path() / cards / "cluster.json"));
    EXPECT_EQ(cluster.at("dtype"), "PRECISION_BFLOAT16");
    EXPECT_GT(cluster.at("ranks").at(1).at("rates").at("attention").at("flops_per_second").get<double>(), 0);
    EXPECT_GT(cluster.at("inside_hosts").at("collective_bytes_per_second").get<double>(), 0);
    EXPECT_EQ(cluster.at("inside_hosts").at("busy_share").get<double>(), busy_share);
    EXPECT_GT(bench.metrics(cards).at(0).at("peak_bytes").get<int64_t>(), 0);
  }
}

TEST_F(OnDoubles, AnExchangeThatNeverEndsIsLeftToTheWatchdog) {
  set_up({"KERF_DOUBLE_GPUS=2", "KERF_DOUBLE_MUTE_RANK=1", "KERF_DOUBLE_STUCK_ABORT=1"});
  const Outcome outcome = try_training(2, bfloat16 + layout_keys({2, 1, 1}) + Words{"run.hang_timeout=2"});
  expect_one_error(outcome, 1, "the job hung in step 1");
  EXPECT_THAT(outcome.err, HasSubstr("2 for the GPU at or before an all-reduce while training"));
  EXPECT_TRUE(bench.metrics("run").empty());
}

TEST_F(OnDoubles, NoFailureWaitsForAnAbortThatIsStuck) {
  const Words keys = bfloat16 + layout_keys({2, 2, 1});
  set_up({"KERF_DOUBLE_GPUS=4", "KERF_DOUBLE_STUCK_ABORT=1", "KERF_DOUBLE_FAILING_RANK=1"});
  expect_one_error(try_training(4, keys), 1, "NCCL failed in an all-reduce");
  set_up({"KERF_DOUBLE_GPUS=4", "KERF_DOUBLE_STUCK_ABORT=1", "KERF_DOUBLE_MUTE_RANK=3",
          "KERF_DOUBLE_NETWORK_ERROR=1"});
  const Outcome outcome = try_training(4, keys);
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("NCCL failed in an exchange"));
}

TEST_F(OnDoubles, AGpuThatCannotBeUsedIsAnErrorUnlessItIsHidden) {
  for (const auto& [variable, reason] : {std::pair{"KERF_DOUBLE_GPUS=0", "driver version is insufficient"},
                                         {"KERF_DOUBLE_MAJOR=7", "needs sm_80 or newer"},
                                         {"KERF_CUDA_PLUGIN=absent.so", "plug-in does not load"}}) {
    set_up({variable});
    expect_one_error(try_training(2, bfloat16), 2, reason);
    const Outcome unasked = try_training(1, {"train.device=auto"});
    expect_one_error(unasked, 2, reason);
    EXPECT_THAT(unasked.err, HasSubstr("set train.device=cpu"));
    bench.environment.emplace_back("CUDA_VISIBLE_DEVICES=");
    EXPECT_THAT(bench.train(variable, {}, {"train.device=auto"}),
                testing::ContainsRegex(std::string("cpu in float32 \\(.*") + reason));
  }
}

TEST_F(OnDoubles, TheRealPluginLoadsAndAsksTheRealRuntime) {
  set_up({"KERF_CUDA_PLUGIN=" KERF_REAL_PLUGIN, "CUDA_VISIBLE_DEVICES="});
  expect_one_error(try_training(1, bfloat16), 2, "CUDA failed to find a GPU");
}

TEST_F(OnDoubles, EvaluatesWithWeightsAloneAsTrainingValidates) {
  for (const auto& [name, keys] : {std::pair{"float32", float32}, std::pair{"bfloat16", bfloat16}}) {
    bench.train(name, {1, 2, 1}, keys);
    const Words command{"eval",
                        bench.scratch() / name,
                        "--data",
                        bench.scratch() / "validation",
                        "--seq-len",
                        "20",
                        "--json",
                        "train.batch=7",
                        "parallel.micro_batch=2"};
    const Outcome outcome = run_kerf(2, command + keys + layout_keys({1, 2, 1}), bench.environment);
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_NEAR(nlohmann::json::parse(outcome.out).at("loss").get<double>(),
                bench.metrics(name).back().at("val_loss").get<double>(), 2e-6)
        << name;
  }
}

TEST_F(OnDoubles, GeneratesWhatTheCpuDoes) {
  bench.train(
      "run", {},
      {"model.latent=true", "model.kv_heads=6", "model.rope.dims=4", "model.pattern=[{window: 3}, {}]"});
  const auto generate = [&](const Words& keys) {
    const Words command{
        "generate", bench.scratch() / "run", "--ids", "5,6,7,8,9", "--max-tokens", "12", "--seed", "1"};
    const Outcome outcome = run_kerf(1, command + keys, bench.environment);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return outcome.out;
  };
  const std::string wanted = generate({"train.device=cpu"});
  EXPECT_THAT(wanted, testing::ContainsRegex("([0-9]+[^0-9]+){12}"));
  EXPECT_EQ(generate(float32), wanted);
  EXPECT_THAT(generate(bfloat16), testing::ContainsRegex("([0-9]+[^0-9]+){12}"));
}

TEST_F(OnDoubles, RefusesWhatTheCardsCannotDo) {
  set_up({});
  expect_one_error(try_training(2, bfloat16 + Words{"parallel.transport=nccl"}), 2,
                   "needs a GPU for each rank, and 2 ranks have 1");
  expect_one_error(try_training(1, bfloat16 + Words{"model.head_dim=258"}), 2, "model.head_dim=258");
  const Words latent = bfloat16 + Words{"model.latent=true", "model.kv_heads=6"};
  expect_one_error(try_training(1, latent + Words{"model.head_dim=200"}), 2, "plus model.rope.dims=100");
  expect_one_error(try_training(1, latent + Words{"model.value_dim=258"}), 2, "model.value_dim=258");
}

TEST_F(OnDoubles, OutOfMemorySaysHowMuchAndWhatWouldFit) {
  const Words large = bfloat16 + Words{"model.ffn_width=20000", "train.batch=64", "parallel.micro_batch=64"};
  set_up({"KERF_DOUBLE_BYTES=200000000"});
  const Outcome planned = try_training(1, large);
  expect_one_error(planned, 2, "of the simulated GPU on");
  std::smatch advice;
  ASSERT_TRUE(std::regex_search(planned.err, advice,
                                std::regex("it needs [0-9]+ MiB .* (parallel.micro_batch=[0-9]+) would fit")))
      << planned.err;
  Words advised = bench.arguments("run", large + layout_keys({}) + Words{advice[1]});
  advised.front() = "plan";
  EXPECT_EQ(run_kerf(1, advised, bench.environment).status, 0);

  set_up({"KERF_DOUBLE_BYTES=1000000000", "KERF_DOUBLE_TAKEN_BYTES=800000000"});
  const Outcome surprised = try_training(1, large);
  expect_one_error(surprised, 1, "out of memory on simulated GPU");
  EXPECT_THAT(surprised.err, HasSubstr("with parallel.micro_batch=1 it would need"));
}

}  // namespace
}  // namespace kerf::test
