#include <sstream>

#include "checkpoint/run_folder.h"
#include "data/cursor.h"
#include "tests/support/configs.h"
#include "tests/support/runs.h"

namespace kerf::test {
namespace {

using testing::HasSubstr;

class Rewinds : public testing::Test {
 protected:
  const Workbench bench;
  const Scratch& scratch = bench.scratch();
  const RunFolder run{scratch / "run"};
  const Words keys{"train.steps=8", "checkpoint.every=2", "checkpoint.keep=9", "data.validation=~"};
  const std::vector<int64_t> without_5_and_6{7, 14, 21, 28, 49, 56, 63, 70};

  Outcome rewind(const Words& flags) const { return run_kerf(1, Words{"rewind", run.root()} + flags); }

  std::vector<int64_t> positions(const std::string& name = "run") const {
    std::vector<int64_t> each;
    for (const nlohmann::json& row : bench.metrics(name)) each.push_back(row.at("samples"));
    return each;
  }

  std::vector<nlohmann::json> samples(int step) const {
    const Outcome outcome = run_kerf(1, {"samples", run.root(), "--step", std::to_string(step), "--json"});
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    std::vector<nlohmann::json> rows;
    std::istringstream lines(outcome.out);
    for (std::string line; std::getline(lines, line);) rows.push_back(nlohmann::json::parse(line));
    return rows;
  }

  Range numbers(int step) const {
    const auto rows = samples(step);
    return {rows.at(0).at("sample"), rows.back().at("sample").get<int64_t>() + 1};
  }
};

TEST(NextSamples, AreTheFirstWholeBatchThatNoSkipTouches) {
  const auto after = [](int samples) {
    auto progress = from_text<proto::Progress>(
        "skipped_samples {begin: 8 end: 16} skipped_samples {begin: 9 end: 12} skipped_samples {begin: 18 "
        "end: 20}");
    progress.set_samples(samples);
    return next_samples(progress, 4);
  };
  EXPECT_EQ(after(4), (Range{4, 8}));
  EXPECT_EQ(after(5), (Range{20, 24}));
  EXPECT_EQ(after(21), (Range{21, 25}));
}

TEST_F(Rewinds, SetLaterStepsAsideAndTheSkipSurvivesKillsFallBacksAndBranches) {
  bench.train("run", {}, keys);
  const auto abandoned = bench.results("run");
  const std::string rows = read_file(run.metrics());
  for (int time = 0; time < 2; ++time) ASSERT_EQ(rewind({"--to", "4", "--skip", "5-6"}).status, 0);
  EXPECT_EQ(run.newest_checkpoint(), run.checkpoint(4));
  EXPECT_THAT(run.set_aside_checkpoints(), testing::ElementsAre(run.aside() / "step-00000006.rewind-1",
                                                                run.aside() / "step-00000008.rewind-1"));
  EXPECT_EQ(read_file(run.aside() / "metrics.rewind-1.jsonl"), rows);
  EXPECT_EQ(numbers(4), (Range{21, 28}));
  EXPECT_EQ(numbers(5), (Range{42, 49}));

  EXPECT_THAT(bench.train("run", {}, keys), HasSubstr("samples 28 to 41 will be left out"));
  EXPECT_EQ(positions(), without_5_and_6);
  const auto wanted = bench.results("run");
  for (size_t i = 0; i < wanted.size(); ++i) {
    EXPECT_EQ(wanted[i].at("lr"), abandoned[i].at("lr"));
    EXPECT_EQ(wanted[i].at("loss") == abandoned[i].at("loss"), i < 4) << i;
  }

  // As after a kill before the next save, and then as after a fall-back past the rewind's checkpoint.
  for (const int kept : {4, 2}) {
    for (int step = 8; step > kept; step -= 2) fs::remove_all(run.checkpoint(step));
    bench.train("run", {}, keys);
    EXPECT_EQ(bench.results("run"), wanted);
  }

  const Words branch = keys + Words{"run.branch_from=" + run.checkpoint(2).string()};
  bench.train("branch", {}, branch + Words{"run.stop_after=3"});
  fs::remove_all(run.root());
  bench.train("branch", {}, branch);
  EXPECT_EQ(bench.results("branch"), std::vector(wanted.begin() + 2, wanted.end()));
}

TEST_F(Rewinds, ReachABranchOfACheckpointThatIsOlderThanThey) {
  bench.train("run", {}, keys);
  ASSERT_EQ(rewind({"--to", "4", "--skip", "5-6"}).status, 0);
  bench.train("branch", {1, 1, 2}, keys + Words{"run.branch_from=" + run.checkpoint(2).string() + "/"});
  EXPECT_EQ(positions("branch"), std::vector(without_5_and_6.begin() + 2, without_5_and_6.end()));
}

TEST_F(Rewinds, ThatWereCutShortAreFinishedByTheNextLaunch) {
  bench.train("run", {}, keys);
  // A file in the way of the folder stops it after it has been recorded.
  write_atomically(run.aside(), "");
  ASSERT_NE(rewind({"--to", "4", "--skip", "5-6"}).status, 0);
  ASSERT_EQ(run.newest_checkpoint(), run.checkpoint(8));
  fs::remove(run.aside());
  EXPECT_THAT(bench.train("run", {}, keys), HasSubstr("resuming after step 4"));
  EXPECT_EQ(positions(), without_5_and_6);
  EXPECT_EQ(run.set_aside_checkpoints().size(), 2);
}

TEST_F(Rewinds, AddUpAndLapseInAnotherOrder) {
  bench.train("run", {}, keys);
  ASSERT_EQ(rewind({"--to", "4", "--skip", "5"}).status, 0);
  bench.train("run", {}, keys + Words{"run.stop_after=5"});
  ASSERT_EQ(rewind({"--to", "4", "--skip", "5"}).status, 0);
  EXPECT_EQ(numbers(5), (Range{42, 49}));
  bench.train("run", {}, keys + Words{"train.seed=1", "run.allow_change=data"});
  EXPECT_EQ(positions().back(), 56);
}

TEST_F(Rewinds, AreRefusedWithNothingChanged) {
  expect_one_error(rewind({"--to", "4"}), 2, "is not a run folder");
  bench.train("run", {}, keys);
  expect_one_error(rewind({"--to", "5"}), 2, "no checkpoint of step 5; it has those of 2, 4, 6, 8");
  expect_one_error(rewind({"--to", "4", "--skip", "4-6"}), 2, "go back further");
  for (const char* steps : {"6-5", "5-", "x", "5-6-7", "5-2147483647"})
    expect_one_error(rewind({"--to", "4", "--skip", steps}), 2, "is not a step or a range");
  EXPECT_EQ(run.newest_checkpoint(), run.checkpoint(8));
  EXPECT_FALSE(fs::exists(run.rewinds()));
}

using PrintedSamples = Rewinds;

TEST_F(PrintedSamples, AreThoseThatGiveTheStepsLoss) {
  bench.train("run", {}, keys + Words{"optimizer.lr=0", "train.batch=1", "train.steps=19"});
  const std::vector<int64_t> ids = samples(19).at(0).at("ids");  // in the second epoch
  const Outcome outcome = run_kerf(
      1, {"eval", run.root(), "--data", write_tokens(scratch / "sample", ids), "--seq-len", "20", "--json"});
  EXPECT_NEAR(nlohmann::json::parse(outcome.out).at("loss").get<double>(),
              bench.metrics("run").at(18).at("loss").get<double>(), 1e-6);
}

TEST_F(PrintedSamples, FollowChangesOfBatchAndData) {
  bench.train("run", {}, keys + Words{"run.stop_after=2"});
  const Words smaller = keys + Words{"train.batch=3", "run.allow_change=batch,data"};
  bench.train("run", {}, smaller + Words{"run.stop_after=4"});
  EXPECT_EQ(numbers(1), (Range{0, 7}));
  EXPECT_EQ(numbers(3), (Range{14, 17}));
  EXPECT_EQ(numbers(6), (Range{23, 26}));
  ASSERT_EQ(rewind({"--to", "2", "--skip", "3"}).status, 0);
  bench.train("run", {}, smaller + Words{"run.stop_after=4"});
  const auto third = samples(3);
  EXPECT_EQ(third.at(0).at("sample"), 17);
  bench.train("run", {}, smaller + Words{"data.seq_len=10"});
  EXPECT_EQ(samples(3), third);
  EXPECT_EQ(samples(5).at(0).at("ids").size(), 11);

  write_tokens(scratch / "train", std::vector<int64_t>(17 * 20 + 5));
  expect_one_error(run_kerf(1, {"samples", run.root(), "--step", "3"}), 2,
                   "no longer holds the data of step 3");
  expect_one_error(run_kerf(1, {"samples", scratch.path(), "--step", "3"}), 2, "is not the folder of a run");
  fs::remove(run.reading());
  expect_one_error(run_kerf(1, {"samples", run.root(), "--step", "3"}), 2, "has no record of step 3");
}

TEST_F(PrintedSamples, AreTextThatCannotSteerATerminal) {
  const std::string text = "a\x1b[2J\r\xc2\x9b\xe2\x80\xaeé\n\té";
  bench.train("run", {},
              {"data.train=" + scratch.write("text", text), "data.validation=~", "model.vocab=~",
               fmt::format("data.seq_len={}", text.size() - 2), "train.batch=1"});
  const Words first{"samples", run.root(), "--step", "1"};
  EXPECT_EQ(run_kerf(1, first).out,
            "== sample 0, of epoch 1, at token 0 ==\n"
            R"(a\x1b[2J\x0d\xc2\x9b\xe2\x80\xae)"
            "é\n\t\\xc3\n");
  EXPECT_THAT(run_kerf(1, first + Words{"--ids"}).out, HasSubstr("\n97,27,91,"));
  EXPECT_THAT(samples(1).at(0).at("text").get<std::string>(), testing::StartsWith(text.substr(0, 15)));
}

}  // namespace
}  // namespace kerf::test
