#include "tests/support/runs.h"
#include "worker/kernels/cpu/cpu_device.h"

namespace kerf::test {
namespace {

using testing::HasSubstr;

class Exact : public testing::Test {
 protected:
  Workbench bench;
  const Words exact{"train.exact=true"};

  Outcome try_training(const Mesh& mesh, const Words& keys) const {
    return run_kerf(mesh.size(), bench.arguments("run", layout_keys(mesh) + exact + keys));
  }
};

TEST_F(Exact, AgreesWithPlainSumsWhoseBitsDependOnTheLayout) {
  EXPECT_THAT(bench.train("exact", {2, 1, 2}, exact), HasSubstr("sums are exact"));
  bench.train("plain");
  bench.train("plain-cut", {2, 1, 2});
  EXPECT_TRUE(bench.agree("exact", "plain"));
  EXPECT_NE(bench.metrics("plain").back().at("digest"), bench.metrics("plain-cut").back().at("digest"));
}

TEST_F(Exact, HoldsForLoraOnExamplesOfUnequalLengths) {
  std::string examples;
  for (int index = 0; index < 40; ++index) {
    const std::vector<int64_t> ids = random_ids(4 + index % 13, 20 + index % 7);
    std::vector<int64_t> labels = ids;
    std::fill_n(labels.begin(), 1 + index % 3, -100);
    examples += nlohmann::json{{"input_ids", ids}, {"labels", labels}}.dump() + "\n";
  }
  bench.train("base");
  const Words keys =
      exact + Words{"model.from=" + bench.scratch() / "base", "model.lora.rank=3", "model.lora.dropout=0.1",
                    "data.train=" + bench.scratch().write("examples.jsonl", examples), "data.validation=~"};
  bench.train("alone", {}, keys);
  bench.train("cut", {4, 1, 2},
              keys + Words{"parallel.sequence=true", "parallel.tensor_chunks=2", "parallel.recompute=full"});
  bench.train("context", {.pipeline = 2, .context = 3}, keys + Words{"parallel.shard_weights=true"});
  bench.expect_same_bits("cut", "alone");
  bench.expect_same_bits("context", "alone");
}

// Expert ranks that span replicas and context ranks have unequal shares of the tokens.
TEST_F(Exact, HoldsForExpertsOnEveryAxis) {
  const Words keys = exact + Words{"model.experts=5",        "model.expert_width=29",
                                   "model.ffn_bias=true",    "model.shared_expert_width=13",
                                   "model.router_bias=true", "model.shared_expert_gate=true",
                                   "train.balance_loss=0.1", "data.seq_len=18"};
  bench.train("alone", {}, keys);
  bench.train("tensor", {.tensor = 3, .data = 2, .expert = 2}, keys + Words{"parallel.sequence=true"});
  bench.train("context", {.data = 2, .context = 3, .expert = 2}, keys + Words{"parallel.micro_batch=2"});
  bench.train("both", {.tensor = 2, .context = 3, .expert = 3}, keys + Words{"parallel.recompute=full"});
  for (const char* run : {"tensor", "context", "both"}) bench.expect_same_bits(run, "alone");
}

TEST_F(Exact, IsKeptByAResumeUnlessThatSaysOtherwise) {
  bench.train("straight", {}, exact);
  bench.train("resumed", {}, exact + Words{"run.stop_after=1"});
  bench.train("resumed", {2, 1, 1});
  bench.expect_same_bits("resumed", "straight");
  EXPECT_THAT(bench.train("resumed", {}, {"train.steps=4", "train.exact=false"}),
              testing::Not(HasSubstr("sums are exact")));
}

TEST_F(Exact, HoldsForAnEvaluation) {
  bench.train("run");
  const auto evaluate = [&](const Mesh& mesh) {
    return run_kerf(mesh.size(),
                    Words{"eval", bench.scratch() / "run", "--data", bench.scratch() / "validation.bin",
                          "--seq-len", "19", "--json", "train.device=cpu"} +
                        exact + layout_keys(mesh))
        .out;
  };
  EXPECT_THAT(evaluate({}), testing::AllOf(HasSubstr("loss"), evaluate({3, 1, 2})));
}

// The plain run's gradient is finite, and clipped.
TEST_F(Exact, SkipsAStepWhoseSumsAreOutOfRange) {
  const Words huge{"train.z_loss=1e5", "train.steps=1"};
  bench.train("plain", {}, huge);
  EXPECT_FALSE(bench.metrics("plain").front().contains("skipped"));
  EXPECT_THAT(bench.train("exact", {2, 1, 1}, exact + huge), HasSubstr("beyond the range of train.exact"));
  bench.train("idle", {}, {"train.steps=1", "optimizer.lr=0"});
  EXPECT_EQ(bench.state("exact", State::weight), bench.state("idle", State::weight));
  EXPECT_EQ(bench.metrics("exact").front().at("digest"), bench.metrics("idle").front().at("digest"));
}

TEST_F(Exact, RefusesWhatItCannotKeepItsPromiseFor) {
  expect_one_error(try_training({.context = 5}, {}), 2, "more than the 4 parts that train.exact cuts");
  expect_one_error(try_training({.tensor = 9}, {"model.experts=4", "model.heads=12"}), 2,
                   "more than the 8 parts that train.exact cuts an expert's width into");
  expect_one_error(
      try_training({}, {"train.dtype=bf16"}), 2,
      cpu_has_bfloat16() ? "train.exact needs train.dtype=float32" : "train.dtype=bfloat16 needs a GPU");
}

TEST_F(Exact, IsPricedByThePlanner) {
  const auto plan_with = [&](const Words& keys) {
    return nlohmann::json::parse(
        run_kerf(1, Words{"plan", bench.scratch() / "config.yaml", "--ranks", "1", "--json"} +
                        layout_keys({}) + keys)
            .out);
  };
  const nlohmann::json plain = plan_with({});
  const nlohmann::json priced = plan_with(exact);
  EXPECT_GT(priced.at("step_seconds"), plain.at("step_seconds"));
  EXPECT_EQ(priced.at("pipeline_ranks")[0].at("gradient_bytes"),
            3 * plain.at("pipeline_ranks")[0].at("gradient_bytes").get<int64_t>());
}

TEST_F(Exact, TheDigestOfEqualWeightsIgnoresTheLayoutInAPlainRunToo) {
  const Words idle{"train.steps=1", "optimizer.lr=0", "model.tie_embeddings=true"};
  bench.train("alone", {}, idle);
  bench.train("cut", {3, 2, 2}, idle + Words{"parallel.shard_weights=true"});
  bench.train("other", {}, idle + Words{"train.seed=1"});
  EXPECT_EQ(bench.metrics("cut").front().at("digest"), bench.metrics("alone").front().at("digest"));
  EXPECT_NE(bench.metrics("other").front().at("digest"), bench.metrics("alone").front().at("digest"));
}

#ifdef __x86_64__
TEST_F(Exact, RanksOnUnlikeCpusTakeTheirCommonInstructionSet) {
  const std::string limit =
      R"([ "${PMI_RANK:-$OMPI_COMM_WORLD_RANK}" = 1 ] && export KERF_MAX_ISA=sse4; exec "$@")";
  const Outcome mixed = Process(launcher(2) + Words{"sh", "-c", limit, "sh", KERF_BINARY} +
                                bench.arguments("mixed", layout_keys({2, 1, 1}) + exact))
                            .wait();
  ASSERT_THAT(mixed.out,
              testing::AllOf(HasSubstr("SSE4 kernels"), testing::ContainsRegex("rank 1 on .* lacks avx")))
      << mixed.err;
  bench.environment = {"KERF_MAX_ISA=sse4"};
  bench.train("limited", {}, exact);
  bench.expect_same_bits("mixed", "limited");
}

TEST_F(Exact, AResumeOrAReplayOnABetterCpuKeepsTheRunsInstructionSet) {
  bench.train("straight", {}, exact + Words{"train.instruction_set=baseline"});
  bench.train("moved", {}, exact + Words{"train.instruction_set=baseline", "run.stop_after=1"});
  bench.train("moved", {2, 1, 1});
  bench.expect_same_bits("moved", "straight");
  EXPECT_THAT(run_kerf(1, {"replay", bench.scratch() / "moved", "--step", "2"}).out,
              HasSubstr("has the same bits"));
  EXPECT_THAT(
      bench.train("moved", {}, {"train.steps=4", "train.instruction_set=sse4"}),
      testing::AllOf(HasSubstr("is baseline in the checkpoint, and now sse4"), HasSubstr("SSE4 kernels")));
  const Outcome other =
      run_kerf(1, {"replay", bench.scratch() / "moved", "--step", "2", "train.instruction_set=sse4"});
  EXPECT_THAT(other.out, HasSubstr("which gives other bits"));
  EXPECT_THAT(other.err, HasSubstr("is the first that differs"));
}

TEST_F(Exact, AResumeOrAReplayOnAWorseCpuMustAcceptOtherBits) {
  bench.train("run", {}, exact + Words{"run.stop_after=1"});
  bench.environment = {"KERF_MAX_ISA=sse4"};
  for (const Words& command :
       {bench.arguments("run"), Words{"replay", bench.scratch() / "run", "--step", "1"}})
    expect_one_error(run_kerf(1, command, bench.environment), 2,
                     "accept other bits with train.instruction_set=sse4");
  EXPECT_THAT(bench.train("run", {}, {"train.instruction_set=sse4"}), HasSubstr("SSE4 kernels"));
}
#endif

}  // namespace
}  // namespace kerf::test
