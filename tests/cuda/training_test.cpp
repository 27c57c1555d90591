// The real binary with train.device=cuda, on the doubles.

#include <numeric>
#include <regex>

#include "tests/support/runs.h"

namespace kerf::test {
namespace {

using testing::HasSubstr;

class OnDoubles : public testing::Test {
 protected:
  Workbench bench;
  const Words float32{"train.device=cuda", "train.dtype=float32"};
  const Words bfloat16{"train.device=cuda"};

  OnDoubles() { set_up({"KERF_DOUBLE_GPUS=8"}); }
  void set_up(const Words& variables) {
    bench.environment = Words{"KERF_CUDA_PLUGIN=" KERF_DOUBLES_PLUGIN} + variables;
  }
  Outcome try_training(int ranks, const Words& overrides) const {
    return run_kerf(ranks, bench.arguments("run", overrides), bench.environment);
  }
};

// Each rank's figure, from the log of a run with KERF_DOUBLE_COUNTS=1.
std::vector<int64_t> counts_in(const std::string& log, const std::string& what) {
  const std::regex figure(what + " (\\d+)");
  std::vector<int64_t> counts;
  for (auto match = std::sregex_iterator(log.begin(), log.end(), figure); match != std::sregex_iterator();
       ++match)
    counts.push_back(std::stoll(match->str(1)));
  return counts;
}

struct Layout {
  std::string name;
  Mesh mesh;
  Words variables;
  std::string logged;

  friend std::ostream& operator<<(std::ostream& out, const Layout& layout) { return out << layout.name; }
};

std::vector<Layout> layouts() {
  const Words lazy{"KERF_DOUBLE_GPUS=8"};
  const Words eager = lazy + Words{"KERF_DOUBLE_EAGER_NCCL=1"};
  return {{"one_rank", {}, {}, "cuda in"},
          {"tensor2", {2, 1, 1}, lazy, "over NCCL"},
          {"pipeline2", {1, 2, 1}, lazy, "over NCCL"},
          {"data2", {1, 1, 2}, eager, "over NCCL"},
          {"tensor4", {4, 1, 1}, eager, "over NCCL"},
          {"pipeline4", {1, 4, 1}, eager, "over NCCL"},
          {"tensor2_pipeline2", {2, 2, 1}, lazy, "over NCCL"},
          {"pipeline2_data2", {1, 2, 2}, eager, "over NCCL"},
          {"tensor2_pipeline2_on_one_card", {2, 2, 1}, {}, "ranks share a GPU"},
          {"pipeline2_data2_on_three_cards", {1, 2, 2}, {"KERF_DOUBLE_GPUS=3"}, "ranks share a GPU"}};
}

class CudaLayouts : public OnDoubles, public testing::WithParamInterface<Layout> {
 protected:
  void SetUp() override { set_up(GetParam().variables); }
};

TEST_P(CudaLayouts, TrainInFloat32AsTheCpuDoes) {
  const Words model{"model.tie_embeddings=true", "model.kv_heads=1", "parallel.micro_batch=1"};
  bench.train("cpu", {}, model);
  EXPECT_THAT(bench.train("cuda", GetParam().mesh, model + float32), HasSubstr(GetParam().logged));
  EXPECT_TRUE(bench.agree("cuda", "cpu"));
}

// fixtures/make_autocast.py measured PyTorch's errors on this model and batch. The CPU's float32 gradient
// stands in for the float64 one, to which its norms hold it; it is thousands of times closer than bf16 comes.
TEST_P(CudaLayouts, HaveBf16GradientsWithinTwiceTheErrorOfAutocast) {
  const auto fixture = nlohmann::json::parse(read_file(KERF_SOURCE_DIR "/tests/fixtures/autocast.json"));
  nlohmann::json config = fixture.at("config");
  config["data"]["train"] = KERF_SOURCE_DIR "/tests/fixtures/autocast.txt";
  bench.scratch().write("config.yaml", config.dump());
  bench.train("exact");

  EXPECT_THAT(bench.train("rounded", GetParam().mesh, bfloat16), HasSubstr("cuDNN attention"));
  const Tensors rounded = bench.state("rounded", State::first_moment);
  for (const auto& [name, exact] : bench.state("exact", State::first_moment)) {
    const double norm = distance(exact, std::vector<double>(exact.size()));
    const auto& pytorch = fixture.at("gradients").at(name);
    EXPECT_NEAR(norm / pytorch.at("norm").get<double>(), 1, 1e-5) << name;
    const double ratio =
        distance(rounded.at(name), exact) / norm / pytorch.at("autocast_error").get<double>();
    EXPECT_THAT(ratio, testing::AllOf(testing::Gt(0.1), testing::Le(2))) << name;
    std::printf("%s has %.2f of autocast's error\n", name.c_str(), ratio);
  }
}

INSTANTIATE_TEST_SUITE_P(Mpirun, CudaLayouts, testing::ValuesIn(layouts()),
                         testing::PrintToStringParamName());

struct Cut {
  std::string name;
  Mesh mesh;
  Words keys;
  std::string variable;  // how the doubles run NCCL, or that the ranks share a card

  friend std::ostream& operator<<(std::ostream& out, const Cut& cut) { return out << cut.name; }
};

// Two replicas get four samples and three, and in the last round of validation one and none.
std::vector<Cut> cuts() {
  const std::string lazy = "KERF_DOUBLE_EAGER_NCCL=0";
  const std::string eager = "KERF_DOUBLE_EAGER_NCCL=1";
  const std::string serial = "KERF_DOUBLE_SERIAL_NCCL=1";
  const std::string staged = "KERF_DOUBLE_GPUS=1";
  const Words sharded{"parallel.shard_optimizer=true", "parallel.micro_batch=1"};
  const Words interleaved = sharded + Words{"parallel.chunks=2"};
  // A last micro-batch of one sample leaves the second slice with no tokens.
  const Words idle_slices{"parallel.sequence=true", "parallel.micro_batch=3"};
  const Words zero_bubble = idle_slices + Words{"parallel.schedule=zero_bubble"};
  const Words everything =
      zero_bubble + Words{"parallel.shard_optimizer=true", "parallel.recompute=selective"};
  return {{"everything_serial", {2, 2, 2}, everything, serial},
          {"interleaved_serial", {1, 2, 2}, interleaved, serial},
          {"interleaved_lazy", {1, 2, 2}, interleaved + Words{"parallel.recompute=selective"}, lazy},
          {"interleaved_staged", {1, 2, 2}, interleaved + Words{"parallel.recompute=full"}, staged},
          {"zero_bubble_eager", {2, 2, 1}, zero_bubble + Words{"parallel.recompute=full"}, eager},
          {"zero_bubble_staged", {2, 2, 1}, zero_bubble + Words{"parallel.recompute=selective"}, staged},
          {"gpipe_lazy", {2, 2, 1}, idle_slices + Words{"parallel.schedule=gpipe"}, lazy},
          {"three_replicas_eager", {1, 1, 3}, sharded, eager}};
}

class CudaCuts : public OnDoubles, public testing::WithParamInterface<Cut> {};

TEST_P(CudaCuts, TrainInFloat32AsTheCpuDoes) {
  const Cut& cut = GetParam();
  const bool shares_a_card = cut.variable.starts_with("KERF_DOUBLE_GPUS");
  set_up({"KERF_DOUBLE_GPUS=8", cut.variable});
  const Words model{"model.tie_embeddings=true", "model.kv_heads=1", "model.dropout=0.1", "train.steps=2",
                    "model.pattern=[{position: t5}, {}]"};
  bench.train("cpu", {}, model);
  EXPECT_THAT(bench.train("cuda", cut.mesh, model + float32 + cut.keys),
              HasSubstr(shares_a_card ? "ranks share a GPU" : "over NCCL"));
  EXPECT_TRUE(bench.agree("cuda", "cpu"));
}

INSTANTIATE_TEST_SUITE_P(Mpirun, CudaCuts, testing::ValuesIn(cuts()), testing::PrintToStringParamName());

// Two replicas' sums have one order. The norm's has not, so nothing is clipped. T5's table stays float32, and
// uncut.
TEST_F(OnDoubles, InBf16ShardingRecomputingAndResumingChangeNoBit) {
  const Mesh mesh{2, 1, 2};
  const Words plain = bfloat16 + Words{"model.pattern=[{position: t5}, {}]",
                                       "model.layers=2",
                                       "model.dropout=0.1",
                                       "parallel.sequence=true",
                                       "optimizer.clip=0",
                                       "train.steps=2",
                                       "data.validation=~"};
  const Words sharded = plain + Words{"parallel.shard_optimizer=true"};
  bench.train("plain", mesh, plain);
  bench.train("straight", mesh, sharded + Words{"parallel.recompute=selective"});
  bench.train("stopped", mesh, sharded + Words{"parallel.recompute=full", "run.stop_after=1"});
  bench.train("stopped", mesh, sharded + Words{"parallel.recompute=full"});
  EXPECT_EQ(bench.results("stopped"), bench.results("straight"));
  for (const State state : kAllStates) {
    EXPECT_TRUE(are_close(bench.state("straight", state), bench.state("plain", state), 0));
    EXPECT_TRUE(are_close(bench.state("stopped", state), bench.state("plain", state), 0));
  }
}

TEST_F(OnDoubles, TheFullestRankAllocatesWhatThePlanSays) {
  set_up({"KERF_DOUBLE_GPUS=4", "KERF_DOUBLE_COUNTS=1"});
  const auto planned = [&](const std::string& name) {
    return nlohmann::json::parse(read_file(bench.scratch() / (name + "/plan.json")))
        .at("peak_bytes")
        .get<double>();
  };
  const auto unplanned = [&](const std::string& name, const Mesh& mesh, const Words& keys) {
    const Words brief{"train.steps=1", "train.eval_samples=1", "parallel.micro_batch=1",
                      "model.ffn_width=512"};
    const std::vector<int64_t> bytes =
        counts_in(bench.train(name, mesh, bfloat16 + brief + keys), "most bytes");
    EXPECT_EQ(std::ssize(bytes), mesh.size());
    return static_cast<double>(std::ranges::max(bytes)) - planned(name);
  };
  const double workspace = unplanned("alone", {}, {"model.layers=1", "train.batch=1"});
  // On a schedule of its own, the replica with three micro-batches would hold more than the one with four.
  const Words interleaved{"parallel.chunks=4", "parallel.shard_optimizer=true", "model.layers=7"};
  const Words zero_bubble{"parallel.schedule=zero_bubble", "parallel.sequence=true",
                          "parallel.recompute=selective"};
  for (const auto& [mesh, keys] :
       {std::pair{Mesh{1, 2, 2}, interleaved}, std::pair{Mesh{2, 2, 1}, zero_bubble}}) {
    const std::string& name = keys.front();
    const double excess = unplanned(name, mesh, keys) - workspace;
    EXPECT_NEAR(excess / planned(name), 0, 0.02) << name;  // padding and position tables
  }
}

TEST_F(OnDoubles, ModelsThatUseEveryOpTrainWithDropoutAsOnTheCpu) {
  const std::vector<std::pair<Mesh, Words>> models{
      {{4, 1, 1},
       {"model.preset=gemma2", "model.window=4", "model.stride=3", "model.qk_norm=all",
        "model.attention_cap=2", "model.logit_cap=3", "model.head_bias=true"}},
      {{2, 1, 1},
       {"model.preset=deepseek", "model.kv_heads=6", "model.q_rank=9", "model.kv_rank=8", "model.value_dim=5",
        "model.rope.dims=4", "model.norm=scale", "model.activation=selu"}},
      {{2, 1, 1},
       {"model.preset=vanilla", "model.qk_norm=head", "model.activation=gelu",
        "model.pattern=[{position: alibi}, {position: shaw}, {position: t5}]"}}};
  for (const auto& [mesh, switches] : models) {
    const std::string& name = switches.front();
    const Words keys = switches + Words{"model.dropout=0.1", "train.steps=2"};
    bench.train(name + " on the cpu", {}, keys);
    bench.train(name, mesh, keys + float32);
    EXPECT_TRUE(bench.agree(name, name + " on the cpu")) << name;
  }
}

TEST_F(OnDoubles, AShortBf16RunEndsWithinOnePercentOfFloat32) {
  const std::string text = KERF_SOURCE_DIR "/tests/fixtures/autocast.txt";
  const Words keys{"data.train=" + text,    "data.validation=" + text, "model.vocab=257",
                   "model.layers=2",        "model.init_std=0.02",     "train.steps=80",
                   "train.eval_every=0",    "optimizer.lr=0.005",      "optimizer.eps=1e-8",
                   "parallel.micro_batch=7"};
  bench.train("float32", {}, keys);
  EXPECT_THAT(bench.train("bf16", {}, keys + Words{"train.device=auto"}),
              HasSubstr("cuda in bfloat16 (a GPU was found)"));
  const double loss = bench.metrics("bf16").back().at("val_loss");
  EXPECT_LT(loss, 0.6 * bench.metrics("bf16").front().at("loss").get<double>());
  EXPECT_NEAR(loss / bench.metrics("float32").back().at("val_loss").get<double>(), 1, 0.01);
  std::printf("bf16 %.5f, float32 %.5f\n", loss,
              bench.metrics("float32").back().at("val_loss").get<double>());
}

// Master weights or moments that passed through bf16 would show here.
TEST_F(OnDoubles, ABf16ResumeIsBitExactAndTheCpuGoesOnFromIt) {
  const Mesh mesh{2, 2, 1};
  bench.train("straight", mesh, bfloat16);
  bench.train("stopped", mesh, bfloat16 + Words{"run.stop_after=1"});
  bench.train("stopped", mesh, bfloat16);
  EXPECT_EQ(bench.results("stopped"), bench.results("straight"));
  for (const State state : kAllStates)
    EXPECT_TRUE(are_close(bench.state("stopped", state), bench.state("straight", state), 0));
  EXPECT_THAT(bench.train("stopped", {}, {"train.steps=4"}),
              HasSubstr("train.device was cuda at the checkpoint"));
}

TEST_F(OnDoubles, TheLogSaysWhichAttentionRunsAndWhy) {
  const Words keys = bfloat16 + Words{"model.head_dim=8"};
  EXPECT_THAT(bench.train("library", {}, keys),
              HasSubstr("cuDNN attention (its backward pass is not deterministic"));
  EXPECT_THAT(bench.train("own", {}, keys + Words{"train.attention=kerf"}),
              HasSubstr("own attention (train.attention=kerf)"));
  EXPECT_EQ(bench.results("library"), bench.results("own"))
      << "the double of cuDNN was told of other tensors";
  EXPECT_THAT(bench.train("exact", {}, keys + float32), HasSubstr("own attention (cuDNN has no float32"));
  EXPECT_THAT(bench.train("wide", {}, keys + Words{"model.head_dim=136", "train.steps=1"}),
              HasSubstr("cuDNN refuses the case"));
}

TEST_F(OnDoubles, MasksDocumentsAsTheCpuDoesAndNeverLeavesThatToCudnn) {
  const Words keys{"data.mask_documents=true", "data.eod=7", "model.head_dim=8", "train.steps=2"};
  bench.train("cpu", {}, keys);
  bench.train("gpu", {2, 1, 1}, keys + float32);
  EXPECT_TRUE(bench.agree("gpu", "cpu"));
  EXPECT_THAT(bench.train("bf16", {}, keys + bfloat16),
              HasSubstr("own attention (the mask is not the plain causal one"));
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
  for (const auto& layout : {std::pair{Mesh{2, 2, 1}, Words{}}, std::pair{Mesh{2, 1, 2}, lean}}) {
    const auto counts = [&](int steps) {
      const auto& [mesh, keys] = layout;
      const std::string log =
          bench.train(fmt::format("{} steps on {} replicas", steps, mesh.data), mesh,
                      bfloat16 + keys + Words{fmt::format("train.steps={}", steps), "data.validation=~"});
      const auto total = [&](const char* what) {
        const std::vector<int64_t> each = counts_in(log, what);
        return std::reduce(each.begin(), each.end());
      };
      return std::array{total("host waits"), total("allocations")};
    };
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

TEST_F(OnDoubles, ACudnnThatDisagreesWithOurKernelStopsTheRunBeforeItStarts) {
  for (const auto& [fault, key, result] : {std::tuple{"1", "model.window=0", "dq"},
                                           {"2", "model.attention_cap=50", "dq"},
                                           {"3", "model.window=5", "y"}}) {
    set_up({std::string("KERF_DOUBLE_WRONG_CUDNN=") + fault});
    expect_one_error(try_training(1, bfloat16 + layout_keys({}) + Words{"model.head_dim=8", key}), 1,
                     std::string("disagree in ") + result);
    EXPECT_TRUE(bench.metrics("run").empty());
    fs::remove_all(bench.scratch() / "run");
  }
}

TEST_F(OnDoubles, WithNoUsableGpuAutoSaysWhyAndCudaIsAnError) {
  for (const auto& [variable, reason] : {std::pair{"KERF_DOUBLE_GPUS=0", "driver version is insufficient"},
                                         {"KERF_DOUBLE_MAJOR=7", "needs sm_80 or newer"},
                                         {"KERF_CUDA_PLUGIN=absent.so", "plug-in does not load"}}) {
    set_up({variable});
    expect_one_error(try_training(2, bfloat16), 2, reason);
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
