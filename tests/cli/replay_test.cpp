#include "checkpoint/run_folder.h"
#include "tests/support/runs.h"

namespace kerf::test {
namespace {

using testing::HasSubstr;
using testing::Not;

class Replay : public testing::Test {
 protected:
  const Workbench bench;
  const RunFolder run{bench.scratch() / "run"};
  const Words exact{"train.exact=true", "train.steps=7", "checkpoint.every=3", "model.dropout=0.1"};

  Outcome replay(int ranks, int step, const Words& more = {}) const {
    return run_kerf(ranks, Words{"replay", run.root(), "--step", std::to_string(step)} + more);
  }

  void expect_same(const Outcome& outcome, const std::string& steps) const {
    EXPECT_EQ(outcome.status, 0) << outcome.out << outcome.err;
    EXPECT_THAT(outcome.out,
                testing::AllOf(HasSubstr("replay  " + steps + ","), HasSubstr("has the same bits")));
  }

  std::map<fs::path, std::string> files() const {
    std::map<fs::path, std::string> all;
    for (const fs::path& path : fs::recursive_directory_iterator(run.root()))
      all[path] = fs::is_regular_file(path) ? read_file(path) : "";
    return all;
  }
};

TEST_F(Replay, RepeatsAnyStepOfAnExactRunOnAnyRanksAndChangesNothing) {
  bench.train("run", {2, 2, 2}, exact + Words{"optimizer.kind=muon"});
  const auto before = files();
  expect_same(replay(1, 5), "steps 4 to 5");
  expect_same(replay(3, 3), "steps 1 to 3");
  expect_same(replay(2, 7, {"parallel.context=2", "train.threads=2"}), "step 7");
  EXPECT_TRUE(files() == before);
}

TEST_F(Replay, RepeatsAPlainRunOnItsOwnLayoutAlone) {
  bench.train("run", {2, 2, 1}, {"train.steps=5", "checkpoint.every=3"});
  expect_same(replay(4, 5), "steps 4 to 5");
  const Outcome alone = replay(1, 5);
  expect_one_error(alone, 1, "step 4 is the first that differs");
  EXPECT_THAT(alone.out, HasSubstr("replay on 4 ranks"));
}

// The faulty launch has other weights after step 5, with the same settings on record.
TEST_F(Replay, FindsAPlantedWrongStep) {
  bench.train("run", {}, exact);
  bench.train("faulty", {}, exact + Words{"run.stop_after=4"});
  bench.train("faulty", {}, exact + Words{"optimizer.weight_decay=0.10001", "run.allow_change=rate"});
  fs::copy_file(RunFolder(bench.scratch() / "faulty").metrics(), run.metrics(),
                fs::copy_options::overwrite_existing);
  expect_same(replay(1, 4), "step 4");
  const Outcome outcome = replay(2, 6);
  expect_one_error(outcome, 1, "step 5 is the first that differs: its digest is");
  EXPECT_THAT(outcome.out, Not(HasSubstr("step 6 ")));
}

TEST_F(Replay, WritesTheDiagnosticsThatTheRunWouldHave) {
  bench.train("run", {1, 1, 2}, exact);
  bench.train("diagnosed", {}, exact + Words{"log.diagnostics_every=1"});
  const std::string file = bench.scratch() / "step.json";
  expect_same(replay(1, 5, {"--diagnostics", file}), "steps 4 to 5");
  const nlohmann::json wanted = bench.metrics("diagnosed").at(4).at("layers");
  EXPECT_EQ(wanted.size(), 5);
  EXPECT_EQ(nlohmann::json::parse(read_file(file)).at("layers"), wanted);
  expect_one_error(replay(1, 5, {"--diagnostics", file}), 2, "exists");
}

TEST_F(Replay, FollowsARewindsSkipsAndALongerSchedule) {
  bench.train("run", {}, exact);
  ASSERT_EQ(run_kerf(1, {"rewind", run.root(), "--to", "3", "--skip", "5"}).status, 0);
  bench.train("run", {1, 1, 2}, exact + Words{"train.steps=9", "checkpoint.keep=9"});
  expect_same(replay(1, 2), "steps 1 to 2");
  expect_same(replay(1, 6), "steps 4 to 6");
  fs::remove_all(run.checkpoint(3));
  expect_one_error(replay(1, 6), 2, "settings changed at a checkpoint that is gone");
}

TEST_F(Replay, StartsFromWhatABranchOrALoadedModelDid) {
  bench.train("trunk", {}, exact + Words{"run.stop_after=2"});
  bench.train("run", {}, exact + Words{"run.branch_from=" + bench.scratch() / "trunk", "optimizer.lr=0.001"});
  bench.train("trunk", {}, exact + Words{"checkpoint.keep=9"});
  expect_same(replay(2, 3), "step 3");
  fs::remove_all(run.checkpoints());
  expect_same(replay(1, 4), "steps 3 to 4");
  fs::remove_all(run.root());
  bench.train("base", {}, {"run.stop_after=1"});
  bench.train("run", {}, exact + Words{"model.from=" + bench.scratch() / "base"});
  bench.train("base");
  expect_same(replay(1, 1), "step 1");
  fs::remove_all(bench.scratch() / "base");
  bench.train("base", {}, {"run.stop_after=1", "train.seed=5"});
  expect_one_error(replay(1, 1), 2, "no longer has the weights");
  fs::remove_all(run.root());
  bench.train("run", {}, exact + from_family("qwen2"));
  expect_same(replay(2, 2), "steps 1 to 2");
}

TEST_F(Replay, ReadsRawTextThatHasMovedAndNoticesOtherText) {
  std::string text;
  for (int number = 0; number < 300; ++number) text += std::to_string(number * number) + " ";
  const std::string book = bench.scratch().write("book.txt", text);
  bench.train(
      "run", {},
      exact + Words{"data.train=" + book, "data.validation=~", "model.vocab=~", "data.validation_split=0.2"});
  expect_same(replay(2, 4), "step 4");
  fs::remove(book);
  expect_same(replay(2, 4, {"data.train=" + bench.scratch().write("moved.txt", text)}), "step 4");
  expect_one_error(replay(1, 4, {"data.train=" + bench.scratch().write("other.txt", "9" + text)}), 2,
                   "no longer holds the data");
}

TEST_F(Replay, TakesStepsAfterTheLastCheckpointAndRefusesThoseNeverTaken) {
  expect_one_error(replay(1, 1), 2, "is not the folder of a run");
  bench.train("run", {}, exact);
  fs::remove_all(run.checkpoint(7));
  expect_same(replay(1, 7), "step 7");
  expect_same(run_kerf(1, {"replay", run.root(), "--step", "00000007"}), "step 7");
  expect_one_error(run_kerf(1, {"replay", run.root(), "--step", "00000010"}), 2, "no row for step 10,");
  for (const int step : {0, 8}) expect_one_error(replay(1, step), 2, "only for steps 1 to 7");
  expect_one_error(replay(1, 2, {"optimizer.lr=1"}), 2, "optimizer.lr");
}

}  // namespace
}  // namespace kerf::test
