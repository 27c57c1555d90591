#include "tests/support/runs.h"

namespace kerf::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

class PlanCommand : public testing::Test {
 protected:
  const Workbench bench;
  const std::string sizeless = bench.scratch().write(
      "login.yaml", fmt::format("data: {{train: absent/tokens.bin, seq_len: 2048}}\nrun: {{dir: '{}'}}\n",
                                bench.scratch() / "planned"));
  const Words llama{"plan",           sizeless,    "model.layers=32", "model.width=4096", "model.vocab=32000",
                    "train.batch=64", "--cluster", "dgx-h100"};

  // Of the bench's run called `name`.
  Words plan_of(const std::string& name, const Words& more) const {
    Words arguments = bench.arguments(name, more);
    arguments.front() = "plan";
    return arguments;
  }

  static std::string output_of(const Words& arguments, int ranks = 1) {
    const Outcome outcome = run_kerf(ranks, arguments);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return outcome.out;
  }

  static nlohmann::json json_of(const Words& arguments) {
    return nlohmann::json::parse(output_of(arguments + Words{"--json"}));
  }
};

TEST_F(PlanCommand, NeedsNoDataAndWritesNothing) {
  const auto plan = json_of(llama + Words{"--ranks", "16", "parallel.tensor=2"});
  EXPECT_EQ(plan.at("parameters"), 6'738'415'616);
  EXPECT_EQ(plan.at("tensor"), 2);
  EXPECT_EQ(plan.at("pipeline").get<int>() * plan.at("data").get<int>(), 8);
  EXPECT_FALSE(fs::exists(bench.scratch() / "planned"));

  const Words small{"plan", sizeless, "model.layers=1", "model.width=64", "--cluster", "dgx-a100"};
  EXPECT_THAT(output_of(small + Words{"data.tokenizer=bytes"}), HasSubstr("vocabulary 257"));
  EXPECT_THAT(output_of(small + Words{"data.train=" + bench.scratch().write("short.txt", "a")}),
              HasSubstr("vocabulary 257"));
  expect_one_error(run_kerf(1, small), 2, "set model.vocab or data.tokenizer");
}

TEST_F(PlanCommand, LabelsHardwareThatWasNotMeasured) {
  const std::string text = output_of(llama + Words{"--ranks", "16", "train.device=cpu", "model.layers=8"});
  for (const char* line :
       {"width / layers 512", "16 ranks on 2 hosts, H100 80GB in bfloat16", "communication",
        "basis +not measured", "note .*unusually wide", "note .*train.device=cpu is ignored"})
    EXPECT_THAT(text, ContainsRegex(line));
}

TEST_F(PlanCommand, ComparesAspectRatiosAtOneSize) {
  // Four layers are too few for that pipeline.
  const Words compare =
      llama + Words{"--ranks", "8", "parallel.pipeline=8", "--aspect-ratios", "32,256,4000"};
  const auto rows = json_of(compare);
  ASSERT_EQ(rows.size(), 3);
  for (const auto& row : rows) {
    EXPECT_NEAR(row.at("parameters").get<double>() / 6.738e9, 1, 0.05);
    EXPECT_EQ(row.at("fits"), row.at("aspect_ratio") != 4000);
  }
  EXPECT_GT(rows[0].at("layers").get<int>(), 3 * rows[1].at("layers").get<int>());
  EXPECT_THAT(output_of(compare),
              testing::AllOf(HasSubstr("fastest"), ContainsRegex("4000 [^\n]*does not fit")));
}

TEST_F(PlanCommand, RefusesBadFlags) {
  expect_one_error(run_kerf(1, llama + Words{"--ranks", "0"}), 2, "must be from 1");
  expect_one_error(run_kerf(1, llama + Words{"--ranks", "1"}), 2, "fit");
  expect_one_error(run_kerf(2, llama), 2, "one process");
  for (const char* list : {"32,,64", "0", "wide", "64,inf"})
    expect_one_error(run_kerf(1, llama + Words{"--aspect-ratios", list}), 2, "positive numbers");
}

TEST_F(PlanCommand, PrintsThePlanOfAPinnedRun) {
  const Words layout = layout_keys({.pipeline = 2});
  const std::string log = bench.train("run", {.pipeline = 2}, {"run.stop_after=2"});
  EXPECT_THAT(log, ContainsRegex("expect [^\n]*not measured.*check +a step: predicted"));
  EXPECT_FALSE(fs::exists(bench.scratch() / "run/cluster.json"));
  EXPECT_EQ(output_of(plan_of("other", layout + Words{"--json"})),
            read_file(bench.scratch() / "run/plan.json"));

  const std::string resume = output_of(plan_of("run", layout));
  EXPECT_THAT(resume, testing::AllOf(HasSubstr("after step 2"), HasSubstr("1 step more")));
  EXPECT_THAT(resume, Not(HasSubstr("note ")));
}

TEST_F(PlanCommand, RepeatsARunsPlanFromItsClusterFile) {
  output_of(bench.arguments("run"), 2);
  const auto ran = nlohmann::json::parse(read_file(bench.scratch() / "run/plan.json"));
  const Words from_file = plan_of("other", {"--cluster", bench.scratch() / "run"});
  const auto planned = json_of(from_file);
  for (const char* key : {"tensor", "pipeline", "data", "step_seconds", "peak_bytes", "measured"})
    EXPECT_EQ(planned.at(key), ran.at(key)) << key;
  EXPECT_THAT(output_of(from_file), Not(HasSubstr("not measured")));
  EXPECT_THAT(output_of(from_file + Words{"--ranks", "4"}), HasSubstr("not measured"));
}

// Another rule may have sized these keys as 4 layers of width 40, and its manifest is that of a run with
// those pinned.
TEST_F(PlanCommand, AResumeKeepsTheShapeThatAnotherRuleGave) {
  const Words keys{sizeless,
                   "model.params=100k",
                   "model.aspect_ratio=32",
                   "data.seq_len=8",
                   "train.steps=2",
                   "train.device=cpu",
                   "parallel.micro_batch=4",
                   "data.train=" + bench.scratch().write("text", std::string(99, 'a'))};
  const Words same = keys + layout_keys({});
  EXPECT_NE(json_of(Words{"plan"} + same).at("width"), 40);
  output_of(Words{"train"} + same + Words{"model.layers=4", "model.width=40", "run.stop_after=1"});
  EXPECT_EQ(json_of(Words{"plan"} + same).at("width"), 40);
  expect_one_error(run_kerf(1, Words{"train"} + same + Words{"model.params=200k"}), 2, "a new run.dir");
  EXPECT_THAT(output_of(Words{"train"} + same), HasSubstr("resuming after step 1"));
}

}  // namespace
}  // namespace kerf::test
