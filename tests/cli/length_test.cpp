#include "tests/support/runs.h"
#include "tests/support/working_folder.h"

// train.tokens and train.epochs, the warm-up as a share, the batch's ramp, and the log's interval.
namespace kerf::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

// Its data has 10 samples of 8 tokens, and a step takes 4.
class Length : public testing::Test {
 protected:
  const WorkingFolder cwd;

  std::string train(const Words& keys) const {
    cwd.write("ten.txt", std::string(80, 'a'));
    return cwd.train(Words{"data.train=ten.txt", "data.seq_len=8", "train.batch=4"} + keys);
  }

  std::vector<double> column(const char* field) const {
    std::vector<double> values;
    for (const nlohmann::json& row : cwd.json_lines("runs/run/metrics.jsonl"))
      values.push_back(row.at(field));
    return values;
  }
};

TEST_F(Length, InTokensCountsWhatWasTrainedOnThroughANewBatch) {
  EXPECT_THAT(train({"train.tokens=200", "run.stop_after=2"}),
              HasSubstr("train.tokens=200 ends with step 7"));
  EXPECT_THAT(train({"train.tokens=200", "train.batch=8", "run.allow_change=batch"}),
              HasSubstr("make 3.16 epochs"));
  EXPECT_THAT(column("tokens"), ElementsAre(32, 64, 128, 192, 256));
  EXPECT_THAT(train({"train.tokens=200", "train.batch=8"}),
              HasSubstr("already; to go on, raise train.tokens"));
}

TEST_F(Length, InEpochsStartsAgainWithNewData) {
  train({"train.epochs=1.5"});
  EXPECT_THAT(column("samples"), ElementsAre(4, 8, 12, 16));
  cwd.write("eight.txt", std::string(64, 'b'));
  const Words next{"data.train=eight.txt", "train.epochs=1", "run.allow_change=data"};
  train(next + Words{"run.stop_after=5"});
  train(next);
  EXPECT_THAT(column("samples"), ElementsAre(4, 8, 12, 16, 4, 8));
  cwd.expect_refusal({"run.dir=other", "train.epochs=1",
                      "data.train=[{path: ten.txt, weight: 1}, {path: eight.txt, weight: 2}]"},
                     "give train.tokens");
  cwd.expect_refusal({"train.epochs=1", "train.tokens=5"},
                     "train.epochs and train.tokens say the same thing");
}

TEST_F(Length, InEpochsCountsSamplesThatARewindLeftOutWhereverItResumes) {
  train({"train.epochs=4", "checkpoint.every=2", "run.stop_after=4"});
  cwd.run({"rewind", "runs/run", "--to", "2", "--skip", "4-5"});
  EXPECT_THAT(train({"train.epochs=4", "run.stop_after=5"}), HasSubstr("ends with step 8"));
  EXPECT_THAT(train({"train.epochs=4"}), HasSubstr("ends with step 8"));
  EXPECT_EQ(column("samples").back(), 40);
}

TEST_F(Length, GivesTheWarmUpAsAShareAndNotesOneThatOutlastsTheRun) {
  const Words keys{"optimizer.warmup_ratio=0.07", "optimizer.lr=0.7", "train.steps=100", "run.stop_after=1"};
  EXPECT_THAT(train(keys), Not(HasSubstr("inside its warm-up")));
  train(keys + Words{"train.steps=200", "run.stop_after=2"});
  EXPECT_THAT(column("lr"), ElementsAre(testing::DoubleEq(0.1), testing::DoubleEq(0.1)));
  EXPECT_THAT(train({"run.dir=short", "train.steps=3", "optimizer.warmup_steps=30"}),
              HasSubstr("ends at step 3, inside its warm-up of 30 steps"));
}

TEST_F(Length, DoesNotWarmUpAgainUnasked) {
  train({"train.tokens=128", "optimizer.warmup_ratio=0.5"});
  cwd.expect_refusal({"data.train=ten.txt", "data.seq_len=8", "train.batch=4", "train.tokens=640",
                      "optimizer.warmup_ratio=0.5"},
                     "warmup_steps was 2 at the checkpoint, and is now 10");
  train({"train.tokens=256", "optimizer.warmup_ratio=0.5"});
}

TEST_F(Length, ShowsSomeStepsInTheLogAndAllInTheMetrics) {
  const std::string log = train({"train.steps=7", "log.every=3"});
  for (int step = 1; step <= 7; ++step)
    EXPECT_EQ(log.find(fmt::format("step {}/7", step)) != std::string::npos,
              step == 1 || step % 3 == 0 || step == 7)
        << step;
  EXPECT_EQ(column("step").size(), 7);
}

TEST_F(Length, RampsTheBatchUpThroughAResumeAndKnowsEachStepsSamples) {
  const Words keys{"train.batch=8", "train.first_batch=2", "train.ramp_steps=4", "train.tokens=240"};
  train(keys + Words{"run.stop_after=2"});
  train(keys);
  EXPECT_THAT(column("samples"), ElementsAre(2, 4, 8, 14, 22, 30));
  const std::string shown = cwd.run({"samples", "runs/run", "--step", "3"});
  EXPECT_THAT(shown,
              testing::AllOf(HasSubstr("sample 4"), HasSubstr("sample 7"), Not(HasSubstr("sample 8"))));
  cwd.expect_refusal({"train.first_batch=2"}, "needs both");
}

TEST(Ramp, GivesOneRanksGradientsOnEveryLayout) {
  const Workbench bench;
  const Words ramp{"train.batch=9", "train.first_batch=3", "train.ramp_steps=2"};
  bench.train("alone", {}, ramp);
  int number = 0;
  for (const auto& [mesh, keys] : std::vector<std::pair<Mesh, Words>>{
           {{1, 1, 2}, {"parallel.shard_weights=true", "parallel.micro_batch=2"}},
           {{2, 1, 2}, {"parallel.sequence=true", "parallel.shard_optimizer=true", "parallel.micro_batch=4"}},
           {{1, 2, 2}, {"parallel.chunks=2", "parallel.micro_batch=1"}},
           {{1, 3, 1}, {"parallel.schedule=zero_bubble", "parallel.micro_batch=2"}}}) {
    const std::string name = std::to_string(++number);
    bench.train(name, mesh, ramp + keys);
    EXPECT_TRUE(bench.agree(name, "alone")) << name;
  }
  expect_one_error(run_kerf(4, bench.arguments("wide", ramp + layout_keys({1, 1, 4}))), 2,
                   "more than train.first_batch=3");
}

}  // namespace
}  // namespace kerf::test
