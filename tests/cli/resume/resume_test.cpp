#include "checkpoint/run_folder.h"
#include "tests/support/runs.h"

namespace kerf::test {
namespace {

using testing::HasSubstr;

class Resume : public testing::Test {
 protected:
  const Workbench bench;
  const Words eight_steps{"train.steps=8", "model.tie_embeddings=true"};

  void check_two_resumes(const Mesh& mesh, const Words& overrides) const {
    const Words keys = eight_steps + overrides;
    bench.train("straight", mesh, keys);
    EXPECT_THAT(bench.train("stopped", mesh, keys + Words{"run.stop_after=3"}),
                HasSubstr("stopped as asked at step 3"));
    EXPECT_THAT(bench.train("stopped", mesh, keys + Words{"run.stop_after=5"}),
                HasSubstr("resuming after step 3"));
    EXPECT_THAT(bench.train("stopped", mesh, keys), testing::Not(HasSubstr("note ")));
    bench.expect_same_bits("stopped", "straight");
  }
};

TEST_F(Resume, IsBitExactOnThreads) {
  check_two_resumes({}, {"train.threads=3"});
}
TEST_F(Resume, IsBitExactOnEveryAxis) {
  check_two_resumes({2, 2, 2}, {"model.kv_heads=1"});
}
TEST_F(Resume, IsBitExactWithSumsOfThree) {
  check_two_resumes({3, 1, 3}, {});
}

TEST_F(Resume, KeepsItsPlanUnlessPinsOrRanksChange) {
  int stop = 0;
  const auto plan_after = [&](int ranks, const Words& pins) {
    const Words keys{"train.steps=9", fmt::format("run.stop_after={}", ++stop)};
    EXPECT_EQ(run_kerf(ranks, bench.arguments("run", keys + pins)).status, 0);
    return nlohmann::json::parse(read_file(bench.scratch() / "run/plan.json"));
  };
  const auto is_kept = [](const nlohmann::json& plan) {
    return plan.at("reason") == "kept from the checkpoint";
  };
  const Words interleaved = layout_keys({1, 2, 1}) + Words{"parallel.chunks=2"};
  const nlohmann::json first = plan_after(2, interleaved);
  const nlohmann::json second = plan_after(2, interleaved + Words{"parallel.schedule=interleaved"});
  EXPECT_TRUE(is_kept(second));
  EXPECT_EQ(second.at("stages"), first.at("stages"));
  EXPECT_FALSE(is_kept(plan_after(2, layout_keys({1, 2, 1}))));  // keys are no longer pinned
  EXPECT_FALSE(is_kept(plan_after(2, layout_keys({2, 1, 1}))));
  const nlohmann::json probed = plan_after(3, {});
  EXPECT_FALSE(is_kept(probed));
  const nlohmann::json again = plan_after(3, {});
  EXPECT_TRUE(is_kept(again));
  for (const char* key : {"tensor", "pipeline", "schedule", "stages"})
    EXPECT_EQ(again.at(key), probed.at(key));
}

TEST_F(Resume, GoesOnAcrossLayoutsAndEpochs) {
  bench.train("straight", {}, eight_steps);
  int stop = 0;
  for (const Mesh& mesh : {Mesh{4, 1, 1}, Mesh{1, 3, 2}, Mesh{}, Mesh{3, 2, 1}}) {
    bench.train("moved", mesh, eight_steps + Words{fmt::format("run.stop_after={}", stop += 2)});
  }
  for (const State state : kAllStates)
    EXPECT_TRUE(are_close(bench.state("moved", state), bench.state("straight", state), 5e-5));
  const auto wanted = bench.metrics("straight");
  const auto got = bench.metrics("moved");
  ASSERT_EQ(got.size(), wanted.size());
  for (size_t i = 0; i < got.size(); ++i) {
    EXPECT_EQ(got[i].at("lr"), wanted[i].at("lr"));
    EXPECT_NEAR(got[i].at("loss").get<double>(), wanted[i].at("loss").get<double>(), 1e-5);
  }
}

TEST_F(Resume, DropsAnUnfinishedSaveAndTheRowsAfterTheCheckpoint) {
  const Words keys = eight_steps + Words{"checkpoint.every=2", "checkpoint.keep=2"};
  bench.train("straight", {}, keys);
  bench.train("crashed", {}, keys + Words{"run.stop_after=7"});
  const RunFolder run(bench.scratch() / "crashed");
  fs::rename(run.checkpoint(7) / "manifest.json", run.checkpoint(7) / "UNFINISHED");
  File(run.metrics(), File::Mode::append).write(R"({"step":8,"lo)");

  const std::string log = bench.train("crashed", {}, keys);
  EXPECT_THAT(log, HasSubstr("removed the unfinished save"));
  EXPECT_THAT(log, HasSubstr("resuming after step 6"));
  bench.expect_same_bits("crashed", "straight");
  EXPECT_THAT(std::vector<fs::path>(fs::directory_iterator(run.checkpoints()), {}),
              testing::UnorderedElementsAre(run.checkpoint(6), run.checkpoint(8)));
}

TEST_F(Resume, OfAFinishedRunChangesNothingUnlessItIsExtended) {
  bench.train("run");
  const auto rows = bench.metrics("run");
  EXPECT_THAT(bench.train("run", {}, {"train.seed=1", "run.allow_change=data"}),
              testing::ContainsRegex("train.seed was 0.*is at step 3 already"));
  EXPECT_EQ(bench.metrics("run"), rows);
  EXPECT_THAT(bench.train("run", {}, {"train.steps=4", "train.batch=2", "run.allow_change=batch"}),
              HasSubstr("train.batch was 7 at the checkpoint, and is now 2"));
  EXPECT_EQ(bench.metrics("run").at(3).at("samples"), 3 * 7 + 2);
}

TEST_F(Resume, NeverReplacesTheConfigThatItWasGiven) {
  const std::string text = "# mine\n" + read_file(bench.scratch() / "config.yaml");
  const std::string config = bench.scratch().write("own/config.yaml", text);
  EXPECT_EQ(run_kerf(1, {"train", config, "run.dir=" + bench.scratch() / "own"}).status, 0);
  EXPECT_EQ(read_file(config), text);
}

TEST_F(Resume, RefusesAnotherArchitectureAndLeavesTheRunAlone) {
  bench.train("run");
  const std::string config = read_file(bench.scratch() / "run/config.yaml");
  const Outcome outcome = run_kerf(1, bench.arguments("run", {"model.rope.base=500", "train.steps=5"}));
  EXPECT_EQ(outcome.status, 2);
  EXPECT_THAT(outcome.err, HasSubstr("model.rope.base=500, but the checkpoint"));
  EXPECT_EQ(read_file(bench.scratch() / "run/config.yaml"), config);
}

TEST_F(Resume, NoLongerNeedsTheModelThatTheRunBeganWith) {
  bench.train("base");
  const Words keys{"model.from=" + bench.scratch() / "base"};
  bench.train("frozen", {2, 1, 1}, keys + Words{"optimizer.lr=0"});
  EXPECT_TRUE(are_close(bench.state("frozen", State::weight), bench.state("base", State::weight), 0));
  bench.train("straight", {}, keys);
  bench.train("stopped", {}, keys + Words{"run.stop_after=1"});
  fs::remove_all(bench.scratch() / "base");
  bench.train("stopped", {}, keys);
  bench.expect_same_bits("stopped", "straight");
}

}  // namespace
}  // namespace kerf::test
