// What the CUDA back end computes, on every layout.

#include <numeric>

#include "tests/cuda/on_doubles.h"
#include "tests/support/muon.h"

namespace kerf::test {
namespace {

using testing::HasSubstr;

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
          {"three_replicas_eager", {1, 1, 3}, sharded, eager},
          {"fsdp_context_serial",
           {2, 2, 1, 2},
           zero_bubble + Words{"parallel.shard_weights=true", "parallel.tensor_chunks=2"},
           serial},
          {"hsdp_lazy", {1, 1, 2, 2}, {"parallel.weight_shards=2", "parallel.recompute=full"}, lazy},
          {"fsdp_context_staged", {1, 1, 1, 3}, {"parallel.shard_weights=true"}, staged}};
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

TEST_F(OnDoubles, ExpertsTrainAsOnTheCpuOverEachTransport) {
  const Words sinks{"model.preset=gpt_oss", "model.experts=5", "model.experts_per_token=2",
                    "model.window=7",       "model.layers=2",  "model.shared_expert_width=9"};
  const std::vector<std::tuple<Words, Mesh, std::string, std::string>> cases{
      {sinks, {2, 2, 2, 1, 1, 2}, "parallel.sequence=true", "KERF_DOUBLE_SERIAL_NCCL=1"},
      {sinks, {.context = 3, .expert = 3}, "parallel.recompute=full", "KERF_DOUBLE_GPUS=1"},
      {from_family("deepseek_v3-experts"),
       {.data = 4, .expert = 2},
       "parallel.shard_optimizer=true",
       "KERF_DOUBLE_EAGER_NCCL=1"},
      {from_family("deepseek_v3-collapsed"),
       {.data = 3, .expert = 3},
       "parallel.recompute=selective",
       "KERF_DOUBLE_EAGER_NCCL=0"}};
  for (const auto& [model, mesh, key, variable] : cases) {
    set_up({"KERF_DOUBLE_GPUS=8", variable});
    const Words keys = model + Words{"train.steps=2"};
    bench.train(key + " on the cpu", {}, keys);
    bench.train(key, mesh, keys + float32 + Words{key});
    EXPECT_TRUE(bench.agree(key, key + " on the cpu")) << key;
  }
}

TEST_F(OnDoubles, InBf16SpreadExpertsStayCloseToOneRanksAndResumeToTheBit) {
  const Words keys =
      bfloat16 + from_family("deepseek_v3-collapsed") + Words{"train.steps=2", "data.validation=~"};
  const Mesh mesh{.data = 2, .expert = 2};
  bench.train("alone", {}, keys);
  bench.train("straight", mesh, keys);
  EXPECT_TRUE(are_close(bench.state("straight", State::first_moment),
                        bench.state("alone", State::first_moment), 0.05));
  bench.train("stopped", mesh, keys + Words{"run.stop_after=1"});
  bench.train("stopped", mesh, keys);
  bench.expect_same_bits("stopped", "straight");
}

TEST_F(OnDoubles, MuonFollowsItsFormulaOverEachTransport) {
  const std::vector<std::tuple<Mesh, std::string, std::string>> cases{
      {{2, 1, 2}, "parallel.shard_optimizer=true", "KERF_DOUBLE_SERIAL_NCCL=1"},
      {{2, 1, 2}, "parallel.shard_optimizer=false", "KERF_DOUBLE_EAGER_NCCL=0"},
      {{1, 1, 2, 2}, "parallel.weight_shards=2", "KERF_DOUBLE_GPUS=1"}};
  for (const auto& [mesh, key, variable] : cases) {
    SCOPED_TRACE(key);
    set_up({"KERF_DOUBLE_GPUS=8", variable});
    Workbench own;
    own.environment = bench.environment;
    expect_muon_steps(own, mesh, {"model.kv_heads=1", "model.layers=2", "data.validation=~"},
                      float32 + Words{key});
  }
}

TEST_F(OnDoubles, InBf16MuonGivesTheSameBitsWhicheverRankHasAMatrix) {
  const Words keys =
      bfloat16 + Words{"optimizer.kind=muon", "optimizer.clip=0", "model.layers=1", "data.validation=~"};
  bench.train("plain", {1, 1, 2}, keys);
  bench.train("sharded", {1, 1, 2}, keys + Words{"parallel.shard_optimizer=true", "run.stop_after=1"});
  bench.train("sharded", {1, 1, 2}, keys + Words{"parallel.shard_optimizer=true"});
  for (const State state : kAllStates)
    EXPECT_TRUE(are_close(bench.state("sharded", state), bench.state("plain", state), 0));
}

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

// Heads of 8, so that cuDNN takes the chunks; and no clipping, as above.
TEST_F(OnDoubles, InBf16ContextRanksStayCloseToOneAndShardingTheirWeightsChangesNoBit) {
  const Words model = bfloat16 + Words{"model.head_dim=8", "model.heads=2",   "model.layers=1",
                                       "data.seq_len=70",  "model.window=50", "optimizer.clip=0",
                                       "train.steps=2",    "train.batch=1",   "data.validation=~"};
  bench.train("alone", {}, model);
  EXPECT_THAT(bench.train("cut", {.context = 2}, model),
              testing::AllOf(HasSubstr("cuDNN attention"), testing::Not(HasSubstr("own attention"))));
  EXPECT_TRUE(
      are_close(bench.state("cut", State::first_moment), bench.state("alone", State::first_moment), 0.05));
  const Words sharded = model + Words{"parallel.shard_weights=true"};
  bench.train("sharded", {.context = 2}, sharded + Words{"run.stop_after=1"});
  bench.train("sharded", {.context = 2}, sharded);
  for (const State state : kAllStates)
    EXPECT_TRUE(are_close(bench.state("sharded", state), bench.state("cut", state), 0));
}

TEST_F(OnDoubles, PackedExamplesTrainAsOnTheCpu) {
  std::string lines;
  for (int length = 1; length < 15; ++length)
    lines += fmt::format("{{\"prompt\": \"{}\", \"completion\": \"{}\"}}\n", std::string(length, 'p'),
                         length * 37);
  const Words keys{"data.train=" + bench.scratch().write("examples.jsonl", lines),
                   "data.validation=~",
                   "model.vocab=257",
                   "model.head_dim=8",
                   "model.layers=1",
                   "train.steps=1"};
  bench.train("cpu", {}, keys);
  bench.train("cuda", {1, 1, 2}, keys + float32);
  EXPECT_TRUE(bench.agree("cuda", "cpu"));
  EXPECT_THAT(bench.train("half", {}, keys + bfloat16), HasSubstr("cuDNN ragged attention"));
  EXPECT_TRUE(
      are_close(bench.state("half", State::first_moment), bench.state("cpu", State::first_moment), 0.05));
}

// Each strand of a chunk has several blocks of queries.
TEST_F(OnDoubles, LongChunksOfQueriesAttendAsTheWholeSequenceDoes) {
  const Words model{"data.train=" + write_tokens(bench.scratch() / "long", random_ids(600, 53)),
                    "data.validation=~",
                    "data.seq_len=599",
                    "train.batch=1",
                    "train.steps=1",
                    "model.layers=1",
                    "model.heads=2",
                    "model.kv_heads=1",
                    "model.position=t5",
                    "model.window=70",
                    "model.stride=2",
                    "model.dropout=0.1"};
  bench.train("alone", {}, model);
  bench.train("cpu", {.context = 2}, model + Words{"train.threads=3"});
  bench.train("cuda", {.context = 2}, model + float32);
  EXPECT_TRUE(bench.agree("cpu", "alone"));
  EXPECT_TRUE(bench.agree("cuda", "alone"));
}

TEST_F(OnDoubles, TheFullestRankAllocatesWhatThePlanSays) {
  set_up({"KERF_DOUBLE_GPUS=4", "KERF_DOUBLE_COUNTS=1"});
  const auto planned = [&](const std::string& name) {
    const auto plan = nlohmann::json::parse(read_file(bench.scratch() / (name + "/plan.json")));
    // Less NCCL's buffers, which come in 64 MiB and have a test of their own.
    return static_cast<double>(plan.at("peak_bytes").get<int64_t>() % (64 << 20));
  };
  const auto unplanned = [&](const std::string& name, const Mesh& mesh, const Words& keys) {
    const Words brief{"train.steps=1", "train.eval_samples=1", "parallel.micro_batch=1",
                      "model.ffn_width=512"};
    bench.train(name + " checked", mesh, bfloat16 + brief + keys);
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
       {std::pair{Mesh{1, 2, 2}, interleaved}, std::pair{Mesh{2, 2, 1}, zero_bubble},
        std::pair{Mesh{1, 1, 2, 2}, Words{"parallel.weight_shards=2"}},
        std::pair{Mesh{.data = 4, .expert = 2}, Words{"model.experts=5", "parallel.shard_optimizer=true"}}}) {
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

TEST_F(OnDoubles, DiagnosesAndTracesAsTheCpuDoes) {
  const Words watched{"log.diagnostics_every=1", "log.trace_steps=2", "model.position=alibi"};
  bench.train("cpu", {}, watched);
  bench.train("gpu", {2, 2, 1}, watched + float32);
  EXPECT_TRUE(bench.agree("gpu", "cpu"));
  EXPECT_THAT(read_file(bench.scratch() / "gpu/traces/step-00000002.json"), HasSubstr("attention_grad"));

  bench.train("half", {}, watched + bfloat16);
  bench.train("unwatched", {}, bfloat16 + Words{watched.back()});
  EXPECT_TRUE(are_close(bench.state("half", State::weight), bench.state("unwatched", State::weight), 0));
  for (const char* key : {"log_z", "max_attention_logit"}) {
    const auto of = [&](const char* run) { return bench.metrics(run).front().at(key).get<double>(); };
    EXPECT_NEAR(of("half") / of("cpu"), 1, 0.02) << key;
  }
}

TEST_F(OnDoubles, AShortBf16RunEndsWithinOnePercentOfFloat32) {
  const std::string text = KERF_SOURCE_DIR "/tests/fixtures/autocast.txt";
  const Words keys{"data.train=" + text,  "data.validation=" + bench.scratch().write("copy", read_file(text)),
                   "model.vocab=257",     "model.layers=2",
                   "model.init_std=0.02", "train.steps=80",
                   "train.eval_every=0",  "optimizer.lr=0.005",
                   "optimizer.eps=1e-8",  "parallel.micro_batch=7"};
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

}  // namespace
}  // namespace kerf::test
