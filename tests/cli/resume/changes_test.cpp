#include <map>

#include "checkpoint/manifest.h"
#include "checkpoint/run_folder.h"
#include "tests/support/runs.h"

namespace kerf::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

class Changes : public testing::Test {
 protected:
  const Workbench bench;
  const Scratch& scratch = bench.scratch();

  Outcome attempt(const std::string& run, const Words& keys) const {
    return run_kerf(1, bench.arguments(run, layout_keys({}) + keys));
  }
  int64_t samples_after(int step) const { return bench.metrics("run").at(step - 1).at("samples"); }
  // Token files whose ids count up, so that a longer one starts as a shorter one does.
  std::string counting(const std::string& name, int64_t count, int64_t first = 0) const {
    std::vector<int64_t> ids(count);
    for (int64_t i = 0; i < count; ++i) ids[i] = (first + i) % 53;
    return "data.train=" + write_tokens(scratch / name, ids);
  }
};

TEST_F(Changes, OfDataBatchOrRateAreListedAndRefusedUntilAskedFor) {
  bench.train("run", {}, {"run.stop_after=1"});
  const std::string config = read_file(scratch / "run/config.yaml");
  for (const auto& [key, word] :
       std::vector<std::pair<std::string, std::string>>{{"data.seq_len=10", "data"},
                                                        {"data.shuffle=false", "data"},
                                                        {"train.seed=1", "data"},
                                                        {counting("other", 400), "data"},
                                                        {"train.batch=2", "batch"},
                                                        {"train.z_loss=0", "rate"},
                                                        {"optimizer.beta2=0.5", "rate"},
                                                        {"optimizer.min_lr=0", "rate"},
                                                        {"optimizer.schedule=wsd", "rate"}}) {
    expect_one_error(attempt("run", {key}), 2, "add run.allow_change=" + word + "\n");
  }
  const Words all{"train.seed=1", "train.batch=2", "optimizer.lr=0.01", "train.steps=4"};
  const Outcome partly = attempt("run", all + Words{"run.allow_change=batch"});
  expect_one_error(partly, 2, "add run.allow_change=data,batch,rate\n");
  EXPECT_THAT(partly.err,
              AllOf(HasSubstr("train.seed was 0"), HasSubstr("optimizer.lr was 0.02"),
                    Not(HasSubstr("train.batch")), Not(HasSubstr("min_lr")), Not(HasSubstr("train.steps"))));
  EXPECT_EQ(read_file(scratch / "run/config.yaml"), config);
  EXPECT_EQ(run_kerf(1, Words{"plan", scratch / "run/config.yaml", "--cluster", "dgx-a100",
                              "train.device=auto", "train.dtype=auto", "train.batch=2"})
                .status,
            0);

  const Words asked = all + Words{"run.allow_change=data,batch,rate"};
  EXPECT_THAT(bench.train("run", {}, asked + Words{"run.stop_after=2"}), HasSubstr("train.batch was 7"));
  EXPECT_THAT(bench.train("run", {}, asked + Words{"run.stop_after=3"}), Not(HasSubstr("note ")));
  EXPECT_EQ(
      run_kerf(1, {"train", scratch / "run/config.yaml", "run.stop_after=~", "run.allow_change=~"}).status,
      0);
  EXPECT_EQ(samples_after(4), 7 + 3 * 2);
}

TEST_F(Changes, ThatAreFreeArePrintedAndDefaultsThatFollowThemAreFreeToo) {
  bench.train("run", {}, {"optimizer.schedule=wsd", "run.stop_after=1"});
  fs::copy(scratch / "train.bin", scratch / "moved.bin");
  fs::copy(scratch / "train.idx", scratch / "moved.idx");
  const Words keys{"optimizer.schedule=wsd", "train.steps=10",
                   "train.eval_every=0",     "train.threads=auto",
                   "checkpoint.keep=1",      "run.hang_timeout=99",
                   "data.validation=~",      "data.train=" + scratch / "moved"};
  const std::string log = bench.train("run", {1, 2, 1}, keys);
  for (const char* key :
       {"train.steps", "train.eval_every", "train.threads", "checkpoint.keep", "run.hang_timeout",
        "data.validation", "data.train", "optimizer.decay_steps", "parallel.pipeline"}) {
    EXPECT_THAT(log, HasSubstr(std::string(key) + " was "));
  }
  EXPECT_DOUBLE_EQ(bench.metrics("run").at(8).at("lr"), 0.011);

  bench.train("set", {}, {"optimizer.schedule=step", "optimizer.drop_every=2", "run.stop_after=1"});
  expect_one_error(attempt("set", {"optimizer.schedule=step"}), 2, "optimizer.drop_every was 2");
  expect_one_error(attempt("new", {"optimizer.drop_every=2"}), 2, "is for optimizer.schedule=step");
}

TEST_F(Changes, OfDataInPlaceAreFoundAndReadingKeepsItsPlace) {
  bench.train("run", {}, {counting("data", 400), "run.stop_after=1"});
  const std::string edited = counting("data", 400, 1);
  expect_one_error(attempt("run", {edited}), 2, "has other tokens");
  EXPECT_THAT(bench.train("run", {}, {edited, "run.allow_change=data"}),
              HasSubstr("reading goes on at sample 7"));
  EXPECT_EQ(samples_after(2), 14);
}

TEST_F(Changes, OfDataMoveThePlaceWhereReadingGoesOn) {
  int stop = 0;
  const auto step_with = [&](const Words& keys) {
    bench.train("run", {},
                keys + Words{"data.shuffle=false", "run.allow_change=data", "train.steps=9",
                             fmt::format("run.stop_after={}", ++stop)});
    return samples_after(stop) - 7;
  };
  EXPECT_EQ(step_with({counting("data", 400)}), 0);
  EXPECT_EQ(step_with({counting("data", 400), "data.seq_len=10"}), 14) << "as many tokens in";
  EXPECT_EQ(step_with({counting("grown", 900), "data.seq_len=10"}), 21);
  EXPECT_EQ(step_with({counting("other", 1000, 5), "data.seq_len=10"}), 0);
}

class Branch : public Changes {
 protected:
  const Words stable{"optimizer.schedule=constant", "train.steps=8", "checkpoint.every=2"};
  const Words anneal{"optimizer.schedule=wsd", "optimizer.decay_steps=3", "train.steps=7"};
  const RunFolder source{scratch / "source"};

  std::map<fs::path, fs::file_time_type> source_files() const {
    std::map<fs::path, fs::file_time_type> times;
    for (const auto& entry : fs::recursive_directory_iterator(source.root()))
      times[entry] = entry.last_write_time();
    return times;
  }
};

TEST_F(Branch, AnnealsToTheBitsOfOneWsdRunAndThenNeedsNoSource) {
  bench.train("source", {}, stable);
  const auto before = source_files();
  const Words keys = anneal + Words{"run.branch_from=" + source.checkpoint(4).string()};
  EXPECT_THAT(bench.train("branch", {}, keys + Words{"run.stop_after=5"}), HasSubstr("is a new branch of"));
  EXPECT_EQ(source_files(), before);
  fs::remove_all(source.root());
  expect_one_error(attempt("branch", keys + Words{"optimizer.lr=1"}), 2, "run.allow_change=rate");
  EXPECT_THAT(bench.train("branch", {}, keys),
              AllOf(HasSubstr("resuming after step 5"), Not(HasSubstr("note "))));

  bench.train("straight", {}, anneal);
  const auto rows = bench.results("straight");
  EXPECT_EQ(bench.results("branch"), std::vector(rows.begin() + 4, rows.end()));
  for (const State state : kAllStates)
    EXPECT_TRUE(are_close(bench.state("branch", state), bench.state("straight", state), 0));
}

TEST_F(Branch, ThatDiedUnsavedKeepsNoRowsFromBeforeItsNewStart) {
  bench.train("source", {}, stable + Words{"run.stop_after=2"});
  const Words keys = anneal + Words{"run.branch_from=" + source.root().string()};
  bench.train("branch", {}, keys);
  fs::remove_all(scratch / "branch/checkpoints");
  bench.train("source", {}, stable + Words{"run.stop_after=6"});
  bench.train("branch", {}, keys);
  ASSERT_EQ(bench.metrics("branch").size(), 1);
  EXPECT_EQ(bench.metrics("branch").front().at("step"), 7);
}

TEST_F(Branch, IsRefusedWithNothingMadeAndTheSourceUntouched) {
  bench.train("source", {}, stable);
  const Words keys = anneal + Words{"run.branch_from=" + source.checkpoint(4).string()};
  expect_one_error(attempt("source", keys), 2, "give the branch a new run.dir");
  expect_one_error(attempt("branch", keys + Words{"train.batch=2"}), 2, "add run.allow_change=batch\n");
  expect_one_error(attempt("branch", keys + Words{"model.layers=2"}), 2,
                   "model.layers=2, but the checkpoint");
  expect_one_error(attempt("branch", keys + Words{"train.steps=4"}), 2, "set train.steps beyond it");
  expect_one_error(attempt("branch", {"run.branch_from=" + scratch / "absent"}), 2,
                   "is neither a checkpoint");
  EXPECT_FALSE(fs::exists(scratch / "branch"));

  fs::resize_file(source.checkpoint(4) / "rank-00000.h5", 1000);
  fs::resize_file(manifest_path(source.checkpoint(8)), 10);
  const auto before = source_files();
  expect_one_error(attempt("branch", keys), 2, "rank-00000.h5");
  expect_one_error(attempt("branch", {"train.steps=9", "run.branch_from=" + source.root().string()}), 2,
                   "manifest.json");
  EXPECT_EQ(source_files(), before);
}

}  // namespace
}  // namespace kerf::test
